"""HTML output: the 3D viewer and the reports, each a self-contained file that works offline."""
