"""Theano's names, provided by forno."""

from forno.compat.theano_names import populate

populate()
