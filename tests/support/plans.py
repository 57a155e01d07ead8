"""What the compiler decides, without compiling anything. Tests assert on this, and not on the text of a report."""

from collections import Counter

import forno
from forno.codegen.build import VariableState
from forno.codegen.compiler import Compiler
from forno.codegen.cpu.backend import CpuBackend
from forno.codegen.cuda.backend import CudaBackend
from forno.codegen.ir.loops import Apply, Check, Reduction
from forno.codegen.target import host_target, named_target
from forno.dsl import primitives as ops
from forno.dsl.graph import toposort
from tests.random_graphs.comparison import value_of

GPU = CudaBackend("float32")


def cpu(threads=1, family="avx512"):
    """A CPU that is the same on every machine, or with `family` "" this machine's own."""
    return CpuBackend(named_target(family) if family else host_target(), threads)


def plan_of(function, *arguments, backend, after=None):
    """The plan for a call of `function`: its first, or the one `after` a call with other arguments."""
    compiler, arrays, variables = _first_call(function, arguments, backend)
    if after:
        compiler.build(after, variables)
    return compiler.plan(arrays, variables)


def plan_for(outputs, updates=(), n=5, backend=None, **sizes):
    """The plan for graphs over the operands of `tests.random_graphs`, with a batch of `n`."""
    function, arguments = _function(outputs, updates, {"n": n, **sizes})
    return plan_of(function, *arguments, backend=backend or cpu())


def graph_for(outputs, updates=(), n=5):
    """The simplified graph that `plan_for` starts from."""
    compiler, *call = _first_call(*_function(outputs, updates, {"n": n}), cpu())
    return compiler.graph(*call)


def _function(outputs, updates, sizes):
    updates = dict(updates)
    inputs = [x for x in toposort([*outputs, *updates.values()]) if isinstance(x.op, ops.Input)]
    return forno.function(inputs, outputs, updates=updates, device="cpu"), [value_of(x, sizes) for x in inputs]


def _first_call(function, arguments, backend):
    compiler = Compiler(function.computation, backend)
    variables = [VariableState(x.storage.shape, None, x.storage.integer) for x in compiler.variables]
    return compiler, function._signature.arrays(arguments, {}), variables


def descent(loss, params):
    return {param: param - 0.01 * g for param, g in zip(params, forno.grad(loss, params), strict=True)}


def nests_of(plan):
    """A CPU plan's nests, in the order in which they run."""
    return [nest for stage in plan.stages for nest in stage.nests]


def all_nests(plan):
    """The nests of a CPU's plan or a GPU's."""
    if hasattr(plan, "groups"):
        return [phase.nest for group in plan.groups for phase in group.phases]
    return nests_of(plan)


def schedules_of(plan, kind):
    """The schedules of one class in a CPU's plan or a GPU's."""
    if hasattr(plan, "groups"):
        found = [phase.schedule for group in plan.groups for phase in group.phases]
    else:
        found = plan.scheduled.schedules.values()
    return [schedule for schedule in found if isinstance(schedule, kind)]


def ops_of(nest):
    """How often a nest does each op, with reductions by their kinds and index checks as "check"."""
    return Counter(
        each.name if isinstance(each, Apply) else each.kind if isinstance(each, Reduction) else "check"
        for each in nest.expressions
        if isinstance(each, Apply | Reduction | Check)
    )


def extents(loops):
    return [loop.extent for loop in loops]


def written(nest):
    return [access.buffer for access in nest.writes]
