"""What is under test: a function that is compiled just in time, or the same function in a compiled package."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import forno
from tests.support.packages import BEST, build


class JustInTime:
    refusals = IndexError, forno.ShapeError

    def __init__(self, function):
        self.call, self.computation, self.variables = function, function.computation, function.get_shared()

    def state(self):
        return [x.get_value() for x in self.variables]

    @contextmanager
    def resized(self, sizes):
        """Within, the variables have the other widths that `sizes` gives, as the arguments do."""
        changed = {}
        for x, value in zip(self.variables, self.state(), strict=True):
            shape = tuple(sizes.get(size, size) for size in value.shape)
            if shape != value.shape and (value.dtype.kind == "f" or hasattr(x.tag, "is_operand")):
                changed[x] = value
                x.set_value(np.resize(value, shape))
        yield
        for x, value in changed.items():
            x.set_value(value)


class Packaged(JustInTime):
    """Its state starts from the variables' present values. The sizes "n" and "m" are free, and all others fixed."""

    def __init__(self, function, cpu, threads):
        super().__init__(function)
        for number, x in enumerate(self.variables):
            x.name = f"variable{number}"
        shapes = {
            f"program.{place}": [
                1 if size is None else None if size in ("n", "m", 0) else size for size in x.tag.recipe.shape
            ]
            for place, x in enumerate(self.computation.inputs, 1)
        }
        with tempfile.TemporaryDirectory() as folder:
            options = {"shapes": shapes, "target": cpu or BEST, "threads": threads, "quiet": True}
            self.package = build({"program": function}, Path(folder, "package"), **options)
            self.call, self.refusals = self.package.program, (IndexError, self.package.ShapeError)

    def state(self):
        weights = self.package.get_weights()
        return [weights[x.name] for x in self.variables]
