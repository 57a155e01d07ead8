"""Builds packages ahead of time. The code that runs inside a package is in `runtime/package/`."""
