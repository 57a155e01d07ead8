"""The maths functions that a build supplies where there is no library of them, compiled for this machine."""

import itertools
import shutil

import numpy as np
import pytest

from forno.aot.c.header import NATIVE
from tests.support.packages import output_of

EDGES = [0, 1e-40, 0.5, 0.999, 1, 1.5, 2, 2.5, 3, 20, 2**23 + 1, 2**24, 1e38, np.inf, np.nan]
MAIN = """
#include <stdio.h>
int main(void) {
    for (float x, y; scanf("%a %a", &x, &y) == 2;) printf("%a %a %a\\n", powf(x, y), rintf(x), rint(y));
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs cc")
def test_powers_and_rounding_agree_with_numpy(tmp_path):
    (tmp_path / "main.c").write_text((NATIVE / "maths.c").read_text() + MAIN)
    output_of("cc", "-fno-builtin", "main.c", "-o", "main", cwd=tmp_path)
    edges, random = [*EDGES, *(-each for each in EDGES)], np.random.default_rng(0)
    drawn = zip(np.exp(random.normal(0, 3, 2000)), random.normal(0, 10, 2000), strict=True)
    x, y = np.float32([*itertools.product(edges, edges), *drawn]).astype("float64").T
    printed = output_of(tmp_path / "main", input="\n".join(f"{a.hex()} {b.hex()}" for a, b in zip(x, y, strict=True)))
    powers, *rounded = np.reshape([float.fromhex(each) for each in printed.split()], (-1, 3)).T
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(powers, np.float32(x**y), rtol=2**-23, atol=2**-149)
    np.testing.assert_array_equal(rounded, np.rint([x, y]))
