"""Ahead-of-time builds. `model` and `manifest` travel with each package; the rest makes packages."""
