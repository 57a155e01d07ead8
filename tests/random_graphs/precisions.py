"""Random programs in bfloat16 and int8, with the limits lifted that keep small layers in float32."""

import random
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from unittest import mock

import numpy as np

import forno
from forno.quantization import layers
from tests.support.narrow import FEATURES, instructions_of, rounding_everywhere

PRECISIONS = ("bfloat16", "int8", "int4")


def in_precision(program, precision, seed):
    """A generated program in one of `PRECISIONS`, on the dot-product instructions of a CPU that the seed picks."""
    options = {key: value for key, value in program.options.items() if key not in ("cpu", "package")}
    options |= {"precision": precision, "instructions": random.Random(seed).choice(["host", *FEATURES])}
    if precision == "bfloat16":
        return replace(program, options=options)
    calls = [call for call in program.calls if all(isinstance(key, str) for key in call)]  # weights keep their widths
    return replace(program, updates=[], calls=calls, options=options)


@contextmanager
def narrowing(precision, instructions):
    with ExitStack() as stack:
        stack.enter_context(instructions_of(instructions))
        if precision == "bfloat16":
            stack.enter_context(rounding_everywhere())
            stack.enter_context(mock.patch.object(forno.config, "_precision", precision))
        stack.enter_context(mock.patch.multiple(layers, FEWEST_INPUTS=1, FEWEST_CHANNELS=1, FEWEST_IMAGE_CHANNELS=1))
        yield


def quantized(function, precision, arguments):
    """The function with all its layers quantised, or as it is if it has none or its numbers are not finite."""
    if precision in ("int8", "int4"):
        for data, options in ((arguments, {"tolerance": np.inf}), ((), {})):
            with suppress(ValueError, IndexError), np.errstate(all="ignore"):
                return forno.quantize(function, *data, bits=int(precision[3:]), **options)
    return function
