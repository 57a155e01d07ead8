"""forno ahead of time: the functions of peer_forno.py, from the package that `forno.compile` makes of them."""

from __future__ import annotations

import atexit
import importlib
import shutil
import sys
import tempfile
from pathlib import Path

import forno
import workloads as wl
from forno.codegen.target import host_families
from peer import Predict
from peer_forno import Forno


def packaged(function):
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    forno.compile({"function": function}, folder / folder.name, target=host_families()[0], quiet=True)
    sys.path.append(str(folder))
    package = importlib.import_module(folder.name)
    package.seed(0)
    return package.function


class Artifact(Forno):
    def trainer(self):
        return packaged(super().trainer())

    def predict(self, example: wl.Inputs) -> Predict:
        return packaged(super().predict(example))
