"""What `fit` needs of a compiled function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..caller import Caller
from ..cell import Cell
from ..identity import Identity
from ..signature import Signature
from .history import History, Outputs
from .team import Team


class Subject(NamedTuple):
    caller: Caller
    signature: Signature
    outputs: Outputs
    team: Team
    cells: Callable[[], Mapping[str, Cell]]  # under the names that weight files use
    find_cell: Callable[[Any], Cell]
    draw_seed: Callable[[], int]
    history_type: type[History]
    identities: Callable[[], Mapping[str, Identity]]  # by the names of `cells`
