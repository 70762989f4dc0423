"""Utilities for configuration, progress, devices and imports, which every layer may import."""
