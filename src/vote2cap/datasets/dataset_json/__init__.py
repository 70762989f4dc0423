"""A custom data set, declared by a dataset.json."""
