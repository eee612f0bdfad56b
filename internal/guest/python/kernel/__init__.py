"""The Python side of a session. It runs as the package `_redoubt`, and starts in `core`."""
