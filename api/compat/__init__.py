"""Theano's and Lasagne's names, for programs that were written for them. `forno run` and `install` turn them on."""

from __future__ import annotations

import os
import sys
from collections.abc import MutableMapping

__all__ = ["UnsupportedError", "install"]

# Holds theano.py, lasagne.py and kitchen.py, and is on no path until asked for.
_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "importable")
PY2_SCRIPT = "FORNO_PY2_SCRIPT"  # the environment variable that names the script under `forno run --py2`
PY2_RUNNER = ("-P", "-m", "forno.compat.py2")


class UnsupportedError(NotImplementedError):
    """A part of Theano that forno leaves out on purpose."""


def install() -> None:
    """Make `theano`, `lasagne` and `kitchen` importable, in this process and in those that it starts.

    Importing one of the first two then switches forno to Theano's defaults and reads Theano's flags.
    """
    for name in ("theano", "lasagne", "kitchen"):
        if name in sys.modules and not str(getattr(sys.modules[name], "__file__", "")).startswith(_FOLDER):
            raise RuntimeError(f"another {name} is already imported. Restart Python and call install() first.")
    if _FOLDER not in sys.path:
        sys.path.insert(0, _FOLDER)
    offer_to_children()


def offer_to_children(environment: MutableMapping[str, str] = os.environ) -> None:
    """Make `theano` and `lasagne` importable in every Python that this process starts or becomes."""
    earlier = environment.get("PYTHONPATH")
    if not earlier:
        environment["PYTHONPATH"] = _FOLDER
    elif _FOLDER not in earlier.split(os.pathsep):
        environment["PYTHONPATH"] = _FOLDER + os.pathsep + earlier
