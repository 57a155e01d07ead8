"""Has small convolutions take Winograd's algorithm, and says how it rounds."""

from contextlib import contextmanager
from unittest import mock

from forno.codegen.graph.winograd import choice
from forno.codegen.graph.winograd.expansion import WinogradExpansion
from forno.codegen.passes.blocking import transforms

GROWTH = 4  # of rounding errors in the transforms
chosen = []  # the algorithms that the present comparison has compiled


@contextmanager
def watching(forced):
    """With `forced`, a convolution takes the algorithm however little it gains, and in blocks of a few tiles."""
    cheapest = choice.cheapest.__wrapped__

    def noted(*arguments):
        algorithm = cheapest(*arguments)
        chosen.extend([algorithm] * (algorithm is not None))
        return algorithm

    small = {"LEAST_GAIN": 0, "LEAST_GAIN_BY_PHASES": 0, "ROWS_PER_SAMPLE": 3} if forced else {}
    chosen.clear()
    with (
        mock.patch.multiple(choice, cheapest=noted, **small),
        mock.patch.object(transforms, "FEWEST_TILES", 2 if forced else transforms.FEWEST_TILES),
    ):
        yield


def may_have_run(node):
    return bool(chosen) and WinogradExpansion(None).matches(node)


def error_scale(magnitudes):
    """An element's error is in proportion to the largest terms of its tile, even if its own are all zero."""
    return GROWTH * magnitudes.max(tuple(range(2, magnitudes.ndim)), keepdims=True, initial=0)
