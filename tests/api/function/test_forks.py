"""Forks: while another thread compiles, and with random streams."""

import subprocess
import sys

import pytest

from tests.support.marks import needs_posix

pytestmark = [pytest.mark.cpu, needs_posix]

SCRIPT = """
import os, threading, time
import forno, forno.tensor as T
from forno.codegen.compiler import Compiler
import logging

x, compiling, build = T.vector(), threading.Event(), Compiler.build

def slowly(*arguments):
    compiling.set()
    time.sleep(0.3)
    logging.getLogger("as Numba does")
    return build(*arguments)

Compiler.build = slowly
function = forno.function([x], x + 1)
threading.Thread(target=function, args=([1],)).start()
compiling.wait()
if not os.fork():
    os._exit(int(function([6])[0]))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_the_fork_waits_and_the_child_has_the_program():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120)
    assert process.stdout == "7\n", process.stderr


NOISE = """
import os, pickle, sys
import numpy as np
import forno, forno.tensor as T
from forno import layers

exec(sys.argv[1])
x, ones = T.matrix(), np.ones((2, 64), "float32")
layer = layers.DropoutLayer(layers.InputLayer((None, 64), x))
dropout = forno.function([x], layers.get_output(layer))
unpickled = pickle.loads(pickle.dumps(dropout))
not_compiled = layers.get_output(layer)
last = forno.shared(np.zeros((1, 1), "float32"))
step = forno.function([x], x.sum(), updates={last: last * np.float32(0.999) + x[:1]})
rows = np.arange(1000, dtype="float32")[:, None]
dropout(ones), step.fit(rows, batch_size=1, epochs=1, shuffle=False)

def shuffled():
    step.fit(rows, batch_size=1, epochs=1)
    return last.get_value()

for child in range(2):
    if not os.fork():
        exec(sys.argv[2])
        later = layers.get_output(layers.GaussianNoiseLayer(layer.input_layer))
        earlier = dropout(ones), unpickled(ones), not_compiled.eval({x: ones})
        draws = *earlier, later.eval({x: ones}), forno.init.Normal()((9,)), shuffled()
        print(*(each.tobytes().hex() for each in draws), flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.parametrize(
    ("in_parent", "in_child", "alike"),
    [
        ("", "", [False] * 6),
        ("forno.seed(1)", "", [True] * 6),
        ("np.random.seed(1)", "", [True] * 6),
        ("", "np.random.seed(1)", [False] * 3 + [True] * 3),
    ],
)
def test_children_draw_alike_only_if_seeded(in_parent, in_child, alike):
    command = [sys.executable, "-c", NOISE, in_parent, in_child]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert process.stdout and "Traceback" not in process.stderr, process.stderr
    first, second = map(str.split, process.stdout.splitlines())
    assert [one == other for one, other in zip(first, second, strict=True)] == alike
