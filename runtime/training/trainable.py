"""What `fit` needs of a compiled function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from ..executor import Executor
from ..identity import WeightIdentity
from ..signature import Signature
from ..values.storage import VariableStorage
from .history import History, Outputs
from .process_group import ProcessGroup

if TYPE_CHECKING:
    from .dataset import Feed
    from .validation import ValidationPlan


class Fingerprint(TypedDict):
    """What identifies a function in a checkpoint. It numbers the variables in the order of their first use."""

    graph: str  # a digest, which leaves out the constants' values
    constants: str
    numbers: list[str]  # the scalars among the constants, for messages
    settings: list[int]  # the updated scalars that do not depend on the data


class Trainable(NamedTuple):
    executor: Executor
    signature: Signature
    outputs: Outputs
    group: ProcessGroup
    storages: Callable[[], Mapping[str, VariableStorage]]  # under the names that weight files use
    find_storage: Callable[[Any], VariableStorage]
    draw_seed: Callable[[], int]
    history_type: type[History]
    identities: Callable[[], Mapping[str, WeightIdentity]]  # by the names of `storages`
    plan: Callable[[Sequence[Feed]], ValidationPlan]  # for validation, given how each input is fed
    fingerprint: Callable[[], tuple[Fingerprint, Sequence[VariableStorage]]]
