"""Each rule of the verifier rejects a program that breaks it, and the hook runs it after every pass."""

import re
from dataclasses import replace

import pytest

import forno.tensor as T
from forno.codegen.cpu import plan as cpu_plan
from forno.codegen.cuda import plan as cuda_plan
from forno.codegen.ir import verify as verifier
from forno.codegen.ir.index import AxisRole, Loop, Symbol, interned
from forno.codegen.ir.loops import (
    Access,
    Apply,
    Buffer,
    Check,
    IndirectIndex,
    Load,
    LoopProgram,
    Nest,
    Number,
    Reduction,
    SequentialLoop,
    SplitReduction,
    Store,
    load,
)
from forno.codegen.ir.terms import StepCounter
from forno.codegen.ir.verify import VerificationError, verify
from tests.random_graphs import argument, variable
from tests.support.plans import GPU, cpu, descent, plan_for

X, ROWS = Buffer("x", "float32", (4,), "argument"), Buffer("rows", "int64", (4,), "argument")
W, TEMPORARY = Buffer("w", "float32", (4,), "variable"), Buffer("t", "float32", (4,))
OUTER, INNER = Loop(4), Loop(4)
i, k = OUTER.index, INNER.index
SCAN, OTHER_SCAN = (SequentialLoop(StepCounter(name, 0, 3), 4, None) for name in ("step", "other"))


def at(buffer, *index):
    return load(Access(buffer, index))


def nest(value, target=TEMPORARY, index=(i,), **fields):
    return Nest((OUTER,), (Store(Access(target, index), value),), **fields)


def reducing(value, **fields):
    return nest(value, inner_loops=(INNER,), **fields)


def total(*operands, kind="sum"):
    return Reduction("float32", operands, kind)


def program(*nests, results=()):
    return LoopProgram((X, ROWS), (W,), (), results, (), nests)


x, row = at(X, i), at(ROWS, i)
copy, update = nest(x), nest(Apply("float32", (at(W, i), x), "add"), W)
check = nest(Check("int64", (row,), 4, 1), Buffer("checked", "int64", (4,)))
WIDE, BYTE = Number("float64", (), 1), Number("int8", (), 1)
signed = Loop(Symbol("offset", -4, 4, role=AxisRole.BATCH).index)

# For each rule, programs that break it and a part of the message.
CACHE = Buffer("cache", "float32", (4,), "variable", mutable=True)
overwrite, undo = nest(x, CACHE), nest(x, CACHE, undoes=True)

BROKEN = {
    verifier.ranks: [
        (program(nest(at(X, i, 0))), "'x' has rank 1, but its index has rank 2"),
        (program(nest(x, index=())), "'t' has rank 1, but its index has rank 0"),
    ],
    verifier.dtypes: [
        (program(nest(row)), "int64 is stored to 't', which holds float32"),
        (program(nest(Load("float32", (), row.access))), "float32 is loaded from 'rows'"),
        (program(nest(Apply("float32", (row, x), "add"))), "no add(int64, float32)"),
        (program(nest(Apply("float32", (x,), "add"))), "no add(float32)"),
        (program(nest(Apply("float32", (x, x), "lt"))), "no lt(float32, float32) that gives float32"),
        (program(nest(Apply("float32", (x, x), "xor"))), "no xor("),
        (program(nest(Apply("float32", (x, x, x), "where"))), "no where("),
        (program(nest(Apply("float32", (x,), "frobnicate"))), "no frobnicate("),
        (program(nest(Apply("float32", (x, x), "cast"))), "no cast("),
        (program(nest(Check("int64", (x,), 4, 1), check.writes[0].buffer)), "no check(float32)"),
        (program(reducing(total(at(X, k), kind="dot"))), "no dot(float32)"),
        (program(reducing(total(at(X, k), WIDE, kind="dot"))), "no dot(float32, float64) that gives float32"),
        (program(reducing(total(WIDE, WIDE, kind="dot"))), "no dot(float64, float64) that gives float32"),
        (program(reducing(total(BYTE, at(ROWS, k), kind="dot"))), "no dot(int8, int64) that gives float32"),
        (program(reducing(total(at(ROWS, k)))), "no sum(int64)"),
        (program(nest(at(X, interned(IndirectIndex, x.access, 4)))), "an index is read from 'x'"),
    ],
    verifier.loop_structure: [
        (program(nest(x, inner_loops=(OUTER,))), "opened twice"),
        (program(nest(x, ordered=frozenset([INNER]))), "an ordered loop is not"),
        (program(reducing(total(at(X, k)), split=SplitReduction(OUTER, Symbol("parts")))), "a split reduction is not"),
        (program(reducing(total(total(at(X, k))))), "before it is complete"),
    ],
    verifier.scopes: [
        (program(nest(at(X, k))), "used outside that loop"),
        (program(nest(x, index=(k,))), "used outside that loop"),
        (program(nest(Number("float32", (), k))), "used outside that loop"),
        (program(reducing(Apply("float32", (total(x), at(X, k)), "add"))), "used outside that loop"),
        (program(nest(at(X, interned(IndirectIndex, Access(ROWS, (k,)), 4)))), "used outside that loop"),
        (program(nest(at(X, SCAN.counter.index))), "step is used outside its sequential loop"),
    ],
    verifier.roles: [
        (program(nest(total(x), inner_loops=(signed,))), "offset has the role 'batch'"),
        (
            program(nest(x, within=(SequentialLoop(Symbol("step", 0, role=AxisRole.SEQUENCE), 4, None),))),
            "step has the role 'sequence'",
        ),
    ],
    verifier.sequential_loops: [
        (program(nest(x, within=(SCAN,)), copy, nest(x, within=(SCAN,))), "over step do not stand together"),
        (program(nest(x, within=(SCAN,)), nest(x, within=(OTHER_SCAN, SCAN))), "over step do not stand together"),
    ],
    verifier.definitions: [
        (program(nest(at(TEMPORARY, i), W), copy), "'t' is read before it is written"),
        (program(nest(at(TEMPORARY, i))), "'t' is read before it is written"),
        (program(nest(at(X, interned(IndirectIndex, check.writes[0], 4))), check), "'checked' is read before"),
        (program(nest(x, X)), "the argument 'x' is written"),
        (program(copy, results=(Buffer("y", "float32", (4,), "result"),)), "the result 'y' is never written"),
        (
            program(nest(x, within=(replace(SCAN, stop=Buffer("done", "bool", (), "stop")),))),
            "the stop 'done' is never written",
        ),
    ],
    verifier.updates_follow_readers: [
        (program(update, nest(at(W, i))), "'w' is read after its update"),
        (program(nest(at(W, 3 - i), W)), "'w' is read while other iterations update it"),
        (program(reducing(total(at(W, k)), target=W)), "'w' is read while other iterations update it"),
    ],
    verifier.updates_follow_exits: [
        (program(update, check), "an index check does not come before the update of 'w'"),
        (program(replace(update, stores=update.stores + check.stores)), "an index check does not come before"),
        (program(update, nest(x, within=(SCAN,))), "a sequential loop does not come before the update of 'w'"),
    ],
    verifier.overwrites_are_undone: [
        (replace(program(overwrite), variables=(CACHE,)), "the variable 'cache' are not undone one for one"),
        (replace(program(overwrite, undo, check), variables=(CACHE,)), "comes after a nest that undoes an overwrite"),
    ],
}


@pytest.mark.parametrize("rule", [*verifier.RULES, *verifier.ORDERED_RULES], ids=lambda rule: rule.__name__)
def test_a_rule_fires(rule):
    assert BROKEN[rule]
    for broken, message in BROKEN[rule]:
        assert any(message in problem for _, problem in rule(broken)), message
        with pytest.raises(VerificationError, match=re.escape(message)):
            verify(broken, "test", ordered=True)
        if rule in verifier.ORDERED_RULES:
            verify(broken, "test")


def test_a_valid_program_passes():
    step = nest(at(TEMPORARY, SCAN.counter.index), within=(OTHER_SCAN, SCAN))
    elements = [Nest((), (Store(Access(W, (n,)), at(W, n)),)) for n in range(2)]
    verify(program(check, reducing(total(at(X, k), at(W, k), kind="dot")), step, update), "test", ordered=True)
    verify(program(*elements), "test", ordered=True)


@pytest.mark.parametrize(("operand", "accumulator"), [("int8", "int32"), ("float32", "float64")])
def test_a_dot_may_have_a_wider_accumulator(operand, accumulator):
    dot = Reduction(accumulator, (Number(operand, (), k),) * 2, "dot")
    verify(program(reducing(dot, target=Buffer("sums", accumulator, (4,)))), "test")


def test_an_error_names_the_pass_and_prints_the_nest():
    with pytest.raises(VerificationError) as error:
        verify(program(copy, nest(at(X, k))), "fuse")
    assert str(error.value).startswith("invalid loop IR after the pass 'fuse': ")
    assert "nest 2 of 2" in str(error.value)
    assert str(error.value).endswith("for i0 < 4:\n    t[i0] = x[unbound0]")


def step():
    w = variable("float32", (6, 3))
    loss = T.tanh(argument("float32", ("n", 6)) @ w).sum()
    return [loss], descent(loss, [w])


@pytest.mark.parametrize(("pipeline", "backend"), [(cpu_plan, cpu()), (cuda_plan, GPU)], ids=["cpu", "gpu"])
def test_the_test_suite_blames_a_broken_pass_and_users_pay_nothing(monkeypatch, pipeline, backend):
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "fuse", lambda program: replace(program, nests=program.nests[::-1]))
        with pytest.raises(VerificationError, match="after the pass 'fuse'"):
            plan_for(*step(), backend=backend)
    monkeypatch.delenv("FORNO_DEBUG_IR")
    monkeypatch.setattr(verifier, "verify", lambda *_: pytest.fail("the verifier ran"))
    plan_for(*step(), backend=backend)


@pytest.mark.parametrize(("backend", "orderings"), [(cpu(), 2), (GPU, 1)], ids=["cpu", "gpu"])
def test_a_developer_sees_the_program_after_each_pass(monkeypatch, capsys, backend, orderings):
    monkeypatch.setenv("FORNO_DEBUG_IR", "print")
    plan_for(*step(), backend=backend)
    passes = dict(text.split("\n", 1) for text in capsys.readouterr().err.split("# after ")[1:])
    assert passes["lower"].count("for i0") > passes["fuse"].count("for i0")
    assert sum(name.startswith("order") for name in passes) == orderings


def test_an_unknown_mode_is_refused(monkeypatch):
    monkeypatch.setenv("FORNO_DEBUG_IR", "1")
    with pytest.raises(ValueError, match="FORNO_DEBUG_IR must be 'verify' or 'print', not '1'"):
        plan_for(*step())
