"""ScanNet with ScanRefer and Nr3D, in each supported storage layout."""
