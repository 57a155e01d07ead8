"""Kernels stay within their buffers and read nothing unwritten; and the fences that prove it do catch a fault."""

import signal
import subprocess
import sys

import pytest

import forno
import forno.tensor as T
from forno.codegen.cpu.host import run
from forno.codegen.target import host_families
from tests.random_graphs import argument, compare, variable
from tests.random_graphs.generator import generate
from tests.support import ROOT
from tests.support.marks import slow_except

pytestmark = pytest.mark.cpu

# In a child for each, shifts one kind of buffer by an element, and prints how the child ended.
SHIFTING = """
import os, resource
from tests.random_graphs import *
from forno.codegen.cpu.host import run

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
x, v = argument("float32", ("n", 32)), variable("float32", (32, 32))
cost = T.tanh(x @ v @ v.T).sum()
program = [x + 1], {v: v - grad(cost, v)}, [{"n": 4096}], 2
compare(*program, fence=True)
plain = run._argument

def kind(code, stage, parameter):
    routine = code.host.plan.scheduled.loop_program
    places = dict(argument=routine.arguments, variable=routine.variables, result=routine.results, private=stage.local)
    places["shared"] = code.host.plan.shared.slots
    return next((name for name, buffers in places.items() if parameter in buffers), None)

for shifted in "argument", "variable", "result", "shared", "private":
    for step in -4, 4:
        if not os.fork():
            run._argument = lambda *where: plain(*where) + step * (kind(*where) == shifted)
            compare(*program, fence=True)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.mark.slow
def test_one_element_past_either_end_of_any_kind_of_buffer_is_caught():
    process = subprocess.run([sys.executable, "-c", SHIFTING], cwd=ROOT, capture_output=True)
    assert list(map(int, process.stdout.split())) == [-signal.SIGSEGV] * 10, process.stderr.decode()


def test_a_read_of_unwritten_scratch_is_caught(monkeypatch):
    call = run._call
    monkeypatch.setattr(run, "_call", lambda *where: where[-1] is next(iter(where[1])) or call(*where))
    x = argument("float32", ("n",))
    with pytest.raises(AssertionError, match="nan at"):
        compare([x + (x - x).sum()], fence=True)


@pytest.mark.slow
@pytest.mark.parametrize(("width", "cpu"), list(zip([17, 7, 1], host_families() * 3, strict=False)))
def test_the_tails_of_a_training_step(width, cpu):
    x, w = argument("float32", ("n", 3, 6, width)), variable("float32", (width, 3, 3, 3), 1)
    v = variable("float32", (3 * width * width, width), 2)
    pooled = T.nnet.pool_2d(T.nnet.conv2d(x, w, border_mode="half"), (2, 1), ignore_border=True)
    negative = -T.exp(T.tanh(pooled.flatten(2) @ v * 0.1))
    cost = T.sqr(negative).sum()
    steps = {each: each - 0.01 * forno.grad(cost, each) for each in (w, v)}
    compare([negative.max(1)], steps, [{"n": 67}, {"n": 301}], 2, cpu, fence=True)


@pytest.mark.parametrize("seed", slow_except([1, 3], range(5)))
def test_a_random_program(seed):
    program = generate(seed)
    program.options["fence"] = True
    program.run()


@pytest.mark.parametrize("rows", [3, 9])
def test_no_row_is_read_from_a_table_that_has_none(rows):
    table, places = argument("float32", ("n", 100), 1), argument("int64", ("m",), 3) % 1
    compare([table[rows:][places] * 2], {}, [{"n": 20, "m": 2000}, {"n": rows, "m": 2000}], fence=True)
    compare([table[places, places].sort()], {}, [{"n": 0, "m": 20}], fence=True)
