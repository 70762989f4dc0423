"""Scene and caption types, their file formats, and batch construction for training."""
