"""A short run of the random programs, and proof that the comparison can fail."""

from dataclasses import replace

import pytest

from forno.codegen.compiler import Compiler
from forno.codegen.graph import simplify
from forno.codegen.ir.index import varies
from forno.codegen.ir.terms import InRange, Known
from forno.dsl.primitives import Cast, Elementwise, Identity
from tests.random_graphs import T, argument, compare, nnet, variable
from tests.random_graphs.generator import generate
from tests.random_graphs.programs import shrunk
from tests.support.marks import slow_except


@pytest.mark.parametrize("seed", slow_except(range(1, 12), range(24)))
def test_program(seed):
    program = generate(seed)
    print(program)
    program.run()


def test_a_small_error_is_found(monkeypatch):
    factors = iter([1 + 2**-16, 1.0])  # for the compiler, and then for the reference
    monkeypatch.setattr(Identity, "expand", lambda self, x: x * next(factors))
    with pytest.raises(AssertionError, match="output 0 differs at 15 of"):
        compare([+argument("float32", ("n", 3))])


@pytest.fixture
def no_bounds_checks(monkeypatch):
    """The compiler wraps each index into range before it is checked, so no check can fail and no access strays."""

    def wrapped(builder, term):
        if not isinstance(term.op, InRange) or term.inputs[0].op == Elementwise("mod"):
            return None
        length = builder.like(term, Known(term.sizes[0]), shape=(1,) * len(term.shape))
        index = builder.elementwise(term, "mod", builder.like(term, Cast("int64"), *term.inputs), length)
        return builder.add(replace(term, inputs=(index,)))

    monkeypatch.setattr(simplify, "RULES", (wrapped, *simplify.RULES))


@pytest.mark.parametrize(
    "use",
    [
        lambda x, i: x[i].max(),
        lambda x, i: T.inc_subtensor(x[i], 1),
        lambda x, i: nnet.categorical_crossentropy(nnet.softmax(x), i).mean(),
    ],
    ids=["gather", "scatter", "label"],
)
def test_a_missing_bounds_check_is_found(use, no_bounds_checks):
    output = use(variable("float32", (4, 4)), argument("int32", ("n",), seed=1, below=4))
    compare([output], calls=[{"n": 4}])
    with pytest.raises(AssertionError, match=r"no error in the call .* out of range"):
        compare([output], calls=[{"n": 4, "bad": 1}])


@pytest.mark.slow
def test_generated_programs_find_a_missing_bounds_check(no_bounds_checks):
    with pytest.raises(AssertionError, match=r"no error in the call .* out of range"):
        for program in map(generate, range(24)):
            if any("bad" in call for call in program.calls):
                program.run()


def test_a_bad_index_in_dead_code_needs_no_check(no_bounds_checks):
    x, i = variable("float32", (4, 4)), argument("int32", ("n",), seed=1, below=4)
    compare([T.zeros_like(x[i]), T.concatenate([x, x[i]])[:4]], calls=[{"n": 4, "bad": 1}])


def test_an_index_is_checked_where_its_value_cannot_matter():
    scores, i = argument("float32", ("n", 1)), argument("int32", ("n",), seed=1, below=1)
    for output in nnet.categorical_crossentropy(nnet.softmax(scores), i), T.zeros_like(scores)[i]:
        compare([output], calls=[{"n": 4}, {"n": 4, "bad": 1}, {"n": 1, "bad": 1}])


def test_an_earlier_call_of_another_width_changes_the_code(monkeypatch):
    graphs, specialised = [], Compiler.graph
    monkeypatch.setattr(Compiler, "graph", lambda *call: graphs.append(specialised(*call)) or graphs[-1])
    compare([argument("float32", ("n", 17)) @ variable("float32", (17, 3))], calls=[{"n": 5, 17: 18}, {"n": 5}])
    first, second = (graph.arguments[0].shape[1] for graph in graphs)
    assert first == 18
    assert varies(second)


@pytest.mark.slow
@pytest.mark.cpu
def test_a_generated_program_as_a_package():
    next(each for each in map(generate, range(200)) if each.options.get("package") and each.updates).run()


def test_shrinking_keeps_only_the_cause():
    program = next(each for each in map(generate, range(100)) if "nnet.pool" in str(each) and each.updates)
    _, *lines, last = str(shrunk(program, lambda each: "nnet.pool" in str(each))).splitlines()
    assert len(lines) == 2
    assert "updates" not in last


def test_an_empty_part_of_one_element():
    x, y = argument("float32", ("n",)), argument("float32", ())
    compare([T.inc_subtensor(x[:-1], y), T.roll(x, 1)], calls=[{"n": 1}, {"n": 0}])


@pytest.mark.cpu
def test_a_broadcast_first_axis_in_the_general_program_of_a_package():
    w, empty = variable("float32", (8,)), argument("float32", (2, 0), seed=1)
    index, value = argument("int64", (3,), seed=2), argument("float32", (None,), seed=3)
    compare([empty], {w: T.set_subtensor(w[index], value)}, package=True)


@pytest.mark.cpu
def test_a_transform_that_fuses_with_a_sum_of_all_its_results():
    image, filters = argument("float32", ("n", 1, 6, 3), 6), argument("float32", (16, 1, 5, 1), 7)
    compare([abs(nnet.convolve(image, filters, stride=[2, 1])).mean()], calls=[{"n": 1}], by_winograd=True)
