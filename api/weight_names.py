"""The shared variables of some functions, under the names that weight files use."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .aot.names import unused
from .dsl.graph import Array, toposort
from .dsl.shared import SharedVariable
from .dsl.variable import TensorVariable
from .runtime import weights as files
from .runtime.files import Filename
from .runtime.identity import WeightIdentity
from .runtime.values.dtypes import is_float
from .runtime.values.storage import Order, VariableStorage, read_together
from .weight_marks import group_of, marks_of

if TYPE_CHECKING:
    from .functions import Function

Variables = Mapping[str, SharedVariable]


class Identified(NamedTuple):
    """Variables, and the identities by which a file's tensors are matched to them, both by name."""

    variables: dict[str, SharedVariable]
    identities: dict[str, WeightIdentity]

    def only(self, storages: Collection[VariableStorage]) -> Identified:
        variables = {name: each for name, each in self.variables.items() if each.storage in storages}
        return Identified(variables, {name: self.identities[name] for name in variables})

    def values_from(self, path: Filename) -> dict[str, Array]:
        models = {name: (each.dtype, each.storage.shape) for name, each in self.variables.items()}
        return files.read(path, models, self.identities)


def named_variables(functions: Iterable[Function]) -> dict[str, SharedVariable]:
    """In the order of creation. Variables that share a name become "W.1of3" and so on."""
    functions = list(functions)
    orders = _orders(functions)
    variables = {each.storage: each for function in functions for each in function.get_shared()}
    return _numbered([variables[storage] for storage in sorted(orders, key=orders.__getitem__)])


def identify(functions: Iterable[Function]) -> Identified:
    """The functions' variables, with what a file must record of each."""
    functions = list(functions)
    variables, orders = named_variables(functions), _orders(functions)
    marks = defaultdict(set)
    for function in functions:
        for storage, mark in marks_of(function.computation, orders):
            marks[storage].add(mark)
    by_position = _names_by_position(functions)
    alone = _names_by_position([max(functions, key=lambda each: len(each.computation.updates))])
    groups = {name: group_of(each) for name, each in variables.items()}
    stems, sizes, seen = Counter(map(_stem, variables.values())), Counter(groups.values()), Counter[str]()
    identities = {}
    for name, variable in variables.items():
        group, storage = groups[name], variable.storage
        seen[group] += 1
        # It includes how many have this name, so that a model with another number of layers must be matched by marks.
        position = f"{seen[group]}/{sizes[group]}/{stems[_stem(variable)]}"
        record, earlier = " ".join([group, position, *sorted(marks[storage])]), by_position[storage]
        identities[name] = WeightIdentity(record, is_random(variable), earlier, alone.get(storage, earlier))
    return Identified(variables, identities)


def _orders(functions: Sequence[Function]) -> dict[VariableStorage, Order]:
    """A variable that the functions have only by a swap takes the order of the one that it replaced."""
    own, taken = {}, {}
    for function in functions:
        placeholders = dict(function.definition.stand_ins)
        for storage in (each.storage for each in function.get_shared()):
            if storage in placeholders:
                taken[storage] = placeholders[storage].order
            else:
                own[storage] = storage.order
    replaced = set(own.values())
    return own | {x: order + x.order if order in replaced else order for x, order in taken.items() if x not in own}


def _names_by_position(functions: Sequence[Function]) -> dict[VariableStorage, str]:
    """The names of format 1: numbered as the data reaches the variables, first in the functions with fewest updates."""
    fed: dict[TensorVariable, None] = {}
    others: list[SharedVariable] = []
    for function in sorted(functions, key=lambda each: len(each.computation.updates)):
        fed |= dict.fromkeys(function.computation.inputs)
        for node in toposort(function.computation.outputs):
            if any(source in fed for source in node.inputs):
                fed[node] = None
        others += [variable for variable, _ in function.computation.updates] + function.get_shared()
    shared = {node.storage: node for node in toposort([*fed, *others]) if isinstance(node, SharedVariable)}
    return {variable.storage: name for name, variable in _numbered(list(shared.values())).items()}


def _numbered(variables: Sequence[SharedVariable]) -> dict[str, SharedVariable]:
    totals, seen = Counter(map(_stem, variables)), Counter[str]()
    named: dict[str, SharedVariable] = {}
    taken = {files.METADATA}
    for variable in variables:
        seen[stem := _stem(variable)] += 1
        name = unused(stem if totals[stem] == 1 else f"{stem}.{seen[stem]}of{totals[stem]}", taken)
        named[name] = variable
        taken.add(name)
    return named


def _stem(variable: SharedVariable) -> str:
    return str(variable.name or "variable")


def values_of(variables: Variables) -> dict[str, Array]:
    return read_together({name: variable.storage for name, variable in variables.items()})


def is_random(variable: SharedVariable) -> bool:
    """Whether it is the state of a random stream."""
    return (variable.name, variable.dtype, variable.storage.shape) == ("random_state", "uint32", (2,))


def are_trained(variables: Variables) -> bool:
    """Whether weights have been updated or set since a function first used them."""
    return any(each.storage.changed for each in _weights_among(variables))


def were_set(variables: Variables) -> bool:
    """Whether weights were ever set. Before any function used them, that may be loading or only initialising."""
    return any(each.storage.was_set for each in _weights_among(variables))


def _weights_among(variables: Variables) -> list[SharedVariable]:
    """Leaves out scalars, such as a learning rate, unless there is nothing else."""
    weights = [each for each in variables.values() if each.ndim and is_float(each.dtype)]
    return weights or list(variables.values())
