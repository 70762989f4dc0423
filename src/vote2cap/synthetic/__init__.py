"""Generators for synthetic rooms and captions, in the raw formats of the real data sets."""
