"""The text of the loop IR."""

import forno
import forno.tensor as T
from forno.codegen.ir.printer import print_program
from forno.codegen.passes.fuse import fuse
from forno.codegen.passes.lower import lower
from tests.random_graphs import argument, variable
from tests.support.plans import GPU, cpu, descent, graph_for, plan_for

EXPECTED = """\
batch n0 in [2, 32]
argument rows: int32[n0]
variable my_table: float32[9, 4]
variable w: float32[4, 4]
result result: float32[]
temporary inrange: int64[n0]
state state: float32[2, n0, 4]

for i0 < n0:
    t0: int64 = check(rows[i0] < 9)
    inrange[i0] = t0

for i0 < n0, i1 < 4:
    state[0, i0, i1] = my_table[inrange[i0], i1]

sequential step6 < 3:
    for i0 < n0, i1 < 4:
        for k0 < 4:
            t0: float32 = reduce.dot(state[step6 - (step6 // 2) * 2, i0, k0], w[k0, i1])
        t1: float32 = tanh(t0)
        state[-step6 + (step6 // 2) * 2 + 1, i0, i1] = t1

once:
    for k0 < n0, k1 < 4:
        t0: float32 = reduce.sum(state[1, k0, k1])
    result[] = t0
"""


def model():
    x, rows, w = variable("float32", (9, 4)), argument("int32", ("n",), below=9), variable("float32", (4, 4))
    x.name, rows.name, w.name = "my table", "rows", "w"
    states, _ = forno.scan(lambda h: T.tanh(h @ w), outputs_info=x[rows], n_steps=3)
    return states[-1].sum(), x, w


def test_a_program_with_a_check_a_lookup_a_scan_and_reductions():
    loss, *_ = model()
    assert print_program(fuse(lower(graph_for([loss])))) == EXPECTED


def test_namesakes_are_told_apart():
    x, y = argument("float32", (3,)), argument("float32", (3,), 1)
    x.name = y.name = "x"
    assert "sub(x[i0], x'2[i0])" in print_program(lower(graph_for([x - y])))


def test_every_pass_prints_the_same_for_the_same_model(monkeypatch, capsys):
    monkeypatch.setenv("FORNO_DEBUG_IR", "print")
    texts = []
    for _ in range(2):
        loss, *params = model()
        for backend in cpu(2), GPU:
            plan_for([loss], descent(loss, params), n=2000, backend=backend)
        texts.append(capsys.readouterr().err)
    assert texts[0] == texts[1]
    assert "unbound" not in texts[0]
    assert " at 0x" not in texts[0]
    assert all(word in texts[0] for word in (" in order", " split ", "# Merge", "Rank("))
