"""Lasagne's names, provided by forno."""

from forno.compat.lasagne_names import populate

populate()
