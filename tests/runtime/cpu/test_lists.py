"""Lists as arguments: the native entry gives what NumPy's route would, or leaves the call to it."""

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.runtime.values.convert import convert

USUAL = [0, 1, -1, 0.0, -0.0, 2.5, 3.0, 1e-40]
ODD = [
    127,
    128,
    255,
    2**24 + 1,
    2**31,
    2**63 - 1,
    2**63,
    -(2**70),
    1e300,
    np.inf,
    np.nan,
    True,
    np.float32(2),
    None,
    "1",
]


def outcome(work, *arguments):
    try:
        result = work(*arguments)
    except (TypeError, ValueError) as error:
        return type(error)
    return result.shape, result.tobytes()


def drawn(rng, dtype):
    pool = USUAL if "float" in dtype else USUAL[:2]
    rows = [[[pool[n] for n in row] for row in block] for block in rng.integers(len(pool), size=rng.integers(1, 3, 3))]
    match rng.integers(8):
        case 0 | 1 | 2:
            rows[-1][-1][-1] = [*USUAL, *ODD][rng.integers(len(USUAL) + len(ODD))]
        case 3:
            rows[-1][-1] = [[], [*rows[-1][-1], 1], tuple(rows[-1][-1]), 1, [rows[-1][-1]]][rng.integers(5)]
    return rows


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint8", "int32", "int64", "uint64", "bool"])
def test_a_list_arrives_as_its_array_would(dtype):
    x, rng = T.tensor3("x", dtype=dtype), np.random.default_rng(0)
    f, outcomes = forno.function([x], x), []
    for rows in (drawn(rng, dtype) for _ in range(400)):
        outcomes.append(outcome(convert, rows, x.type, "x"))
        assert outcome(f, rows) == outcomes[-1], rows
    assert {TypeError, ValueError} < set(outcomes)


def test_a_ragged_list_past_the_native_limit_is_refused_too():
    x = T.tensor3("x")
    f = forno.function([x], x.sum())
    assert f([[[1.0]]]) == 1
    with pytest.raises(ValueError, match="unequal"):
        f([[[1.0] * 2000] * 2000, [[1.0]]])
