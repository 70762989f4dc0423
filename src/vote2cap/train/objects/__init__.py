"""Training of the object captioner."""
