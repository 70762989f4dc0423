"""The `Model` API, which detects and captions the objects in a scan."""
