"""Loops: how `scan` makes them, their gradients, and the rewrites that make them fast."""
