"""The object captioner, whose inputs are detected objects instead of points."""
