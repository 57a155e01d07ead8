"""The functions through which `fit` applies a validation function to a whole data set, one batch at a time."""

from __future__ import annotations

from collections.abc import Sequence

from .arguments import In
from .dsl.rows import Kind, Positions, Role, Rows
from .dsl.splitting import Split, split
from .functions import Definition, Function, define
from .runtime.training.dataset import Feed

_ROLES: dict[Feed, Role] = {Feed.BATCH: Rows(0), Feed.WHOLE: Kind.COMMON, Feed.ROW: Kind.CALL}
# Of a sparse matrix's values, columns, rows, height and width.
_SPARSE_ROLES: list[Role] = [Rows(0), Rows(0), Positions(0), Rows(0), Kind.COMMON]


def split_function(function: Function, feeds: Sequence[Feed]) -> tuple[Split, list[Function]]:
    """The split of a function whose inputs are fed in these ways, and a function for each of its passes."""
    roles: list[Role] = []
    for parameter, feed in zip(function._signature.inputs, feeds, strict=True):
        if parameter.sparse:
            roles += _SPARSE_ROLES
        else:
            roles.append(_ROLES[feed])
    computation = function.computation
    found = split(computation, dict(zip(computation.inputs, roles, strict=True)))
    parts = [each.computation for each in found.passes]
    definitions = [Definition(part, tuple(map(In, part.inputs)), False, None, function.name, None) for part in parts]
    return found, [define(definition, function.device) for definition in definitions]
