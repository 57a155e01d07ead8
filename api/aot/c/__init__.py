"""The C library of a compiled package: its header, its source, and linking."""
