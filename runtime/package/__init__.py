"""Loads a compiled package, and offers its functions and weights."""
