"""The passes through which `fit` applies a validation function to a whole data set, one batch at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .dsl.rows import Kind, Positions, Role, Rows
from .dsl.splitting import Split, split
from .runtime.training.dataset import Feed

if TYPE_CHECKING:
    from .functions import Function

_ROLES: dict[Feed, Role] = {Feed.BATCH: Rows(0), Feed.WHOLE: Kind.COMMON, Feed.ROW: Kind.CALL}
# Of a sparse matrix's values, columns, rows, height and width.
_SPARSE_ROLES: list[Role] = [Rows(0), Rows(0), Positions(0), Rows(0), Kind.COMMON]


def split_by_feeds(function: Function, feeds: Sequence[Feed]) -> Split:
    """The split of a function whose inputs are fed in these ways."""
    roles: list[Role] = []
    for parameter, feed in zip(function._signature.inputs, feeds, strict=True):
        if parameter.sparse:
            roles += _SPARSE_ROLES
        else:
            roles.append(_ROLES[feed])
    computation = function.computation
    return split(computation, dict(zip(computation.inputs, roles, strict=True)))
