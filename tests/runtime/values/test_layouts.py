"""Layouts: their offsets, and packing in Python and in C."""

import ctypes
import math

import numpy as np
import pytest

from forno.aot.c.header import NATIVE
from forno.aot.c.library import layout_initialiser
from forno.aot.c.linking import BuildError, find_compiler, link
from forno.aot.c.static import compile_source
from forno.aot.c.systems import host_architecture
from forno.codegen.ir.index import Loop, substitute
from forno.codegen.target import host_platform
from forno.runtime.values.arrays import ALIGNMENT, address
from forno.runtime.values.layout import Layout
from forno.runtime.values.packing import pack, unpack
from tests.support.marks import needs_posix


def random_case(seed):
    """A layout with up to four blocks, several of which may cut one axis, and a value with no zeros."""
    rng = np.random.default_rng(seed)
    rank = int(rng.integers(5))
    shape = tuple(rng.integers(0 if seed % 8 == 0 else 1, [40, 40, 20, 10, 6][rank], rank).tolist())
    blocks = [(int(rng.integers(rank)), int(rng.choice([1, 2, 3, 4]))) for _ in range(rng.integers(5) if rank else 0)]
    value = np.arange(1, 1 + math.prod(shape), dtype=rng.choice(["int16", "float32", "float64"])).reshape(shape)
    return Layout(tuple(rng.permutation(rank).tolist()), tuple(blocks)), value


CASES = [random_case(seed) for seed in range(150)]


def by_definition(layout, value):
    """Pad each axis, split it into its tiles' number and its blocks, and transpose."""
    for axis, extent in enumerate(value.shape):
        margins = [(0, -extent % layout.tile_extent(axis) if each == axis else 0) for each in range(value.ndim)]
        value = np.pad(value, margins)
    extents = {}
    for axis, extent in enumerate(value.shape):
        extents["tiles", axis] = extent // layout.tile_extent(axis)
        extents |= {("block", n): size for n, (blocked, size) in enumerate(layout.blocks) if blocked == axis}
    wanted = [("tiles", axis) for axis in layout.order] + [("block", n) for n in range(len(layout.blocks))]
    return value.reshape(list(extents.values())).transpose([list(extents).index(each) for each in wanted]).ravel()


def test_packing_and_offsets_follow_the_definition():
    for layout, value in CASES:
        stored = pack(np.array(value, order="F"), layout)
        np.testing.assert_array_equal(stored.ravel(), by_definition(layout, value), str(layout))
        offsets = layout.offset(value.shape, np.indices(value.shape))
        np.testing.assert_array_equal(stored.ravel()[offsets], value, str(layout))
        np.testing.assert_array_equal(unpack(stored, layout, value.shape), value, str(layout), strict=True)
        assert stored.size == layout.size(value.shape)
        assert not stored.size or address(stored) % ALIGNMENT == 0


def test_symbolic_offsets_agree_with_numeric_ones():
    for layout, value in CASES:
        if value.size:
            loops = [Loop(extent) for extent in value.shape]
            offset = layout.offset(value.shape, [loop.index for loop in loops])
            for position in (value.size // 3, value.size - 1):
                index = [int(each) for each in np.unravel_index(position, value.shape)]
                assert substitute(offset, dict(zip(loops, index, strict=True))) == layout.offset(value.shape, index)


@needs_posix
def test_the_c_library_packs_as_python_does(tmp_path):
    try:
        compiler = find_compiler(host_architecture())
    except BuildError as error:
        pytest.skip(str(error))
    layouts = ", ".join(layout_initialiser(layout, value.shape) for layout, value in CASES)
    source = f"""
        #include <stdint.h>
        #include <string.h>
        #define TARGET_COUNT 1
        #include "{NATIVE / "tables.h"}"
        #include "{NATIVE / "packing.c"}"
        static const Layout LAYOUTS[] = {{{layouts}}};
        int copy(int number, int itemsize, int rank, const int64_t *shape, char *stored, char *logical, int packing) {{
            transfer(&(Variable){{.itemsize = itemsize, .rank = rank, .shape = shape}}, &LAYOUTS[number],
                     stored, logical, packing, OWN_DTYPE);
            return stored_count(&LAYOUTS[number]);
        }}
    """
    code = compile_source(compiler, ["-fPIC"], source, [])
    [(name, library)] = link(compiler, host_platform(), "packing", [code], ["copy"]).items()
    (tmp_path / name).write_bytes(library)
    copy = ctypes.CDLL(str(tmp_path / name)).copy
    for number, (layout, value) in enumerate(CASES):
        expected, shape = pack(value, layout), np.array(value.shape, np.int64)
        stored, back = np.zeros_like(expected), np.zeros_like(value)
        described = number, value.itemsize, value.ndim, shape.ctypes
        assert copy(*described, stored.ctypes, value.ctypes, 1) == expected.size
        np.testing.assert_array_equal(stored, expected, str(layout))
        copy(*described, stored.ctypes, back.ctypes, 0)
        np.testing.assert_array_equal(back, value, str(layout))


@pytest.mark.parametrize(
    ("layout", "offset"),
    [
        (Layout.plain(2), lambda k, n: 20 * k + n),
        (Layout.padded((0, 1), 16), lambda k, n: 32 * k + n),
        (Layout.panels((0, 1), 16), lambda k, n: n // 16 * 6 * 16 + 16 * k + n % 16),
        (Layout((1, 0), ((1, 16), (0, 4))), lambda k, n: n // 16 * 8 * 16 + k // 4 * 64 + n % 16 * 4 + k % 4),
    ],
)
def test_the_usual_layouts_of_a_matrix(layout, offset):
    index = np.indices((6, 20))
    np.testing.assert_array_equal(layout.offset((6, 20), index), offset(*index))
