"""The voxel detector."""
