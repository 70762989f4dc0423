"""Generator for realistic rooms: plausible furniture layouts and a simulated hand-held scan."""
