"""Creation, validation and upgrade of projects."""
