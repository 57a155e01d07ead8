"""Ahead-of-time builds. `model`, `manifest` and `weights` travel with each package; the rest makes packages."""
