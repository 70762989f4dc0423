"""Saving, loading, converting and downloading models."""
