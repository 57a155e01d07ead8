"""forno ahead of time: the functions of peer_forno.py, from the package that `forno.compile` makes of them."""

from __future__ import annotations

import importlib
import sys
import tempfile
from pathlib import Path

import forno
import workloads as wl
from peer import Predict
from peer_forno import Forno


def packaged(function):
    with tempfile.TemporaryDirectory() as folder:
        name = Path(folder).name
        forno.compile({"function": function}, Path(folder, name), quiet=True)
        sys.path.insert(0, folder)
        try:
            package = importlib.import_module(name)
        finally:
            sys.path.remove(folder)
    package.seed(0)
    return package.function


class Artifact(Forno):
    def trainer(self):
        return packaged(super().trainer())

    def predict1(self, example: wl.Inputs) -> Predict:
        return packaged(super().predict1(example))
