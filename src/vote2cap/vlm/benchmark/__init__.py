"""Inference and scoring of arbitrary models on the vision-language tasks."""
