"""The rewrites that make `scan` fast."""
