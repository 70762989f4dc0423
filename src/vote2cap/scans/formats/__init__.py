"""Readers for the scan file formats."""
