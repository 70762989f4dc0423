"""NumPy geometry: boxes, rotations, voxel grids, outlier removal and up-axis estimation."""
