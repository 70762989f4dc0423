"""Data set definitions, and readers for the storage layouts of ScanNet."""
