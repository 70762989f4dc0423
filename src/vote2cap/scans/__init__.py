"""Reading of arbitrary scan files, their alignment to gravity, and their division into tiles."""
