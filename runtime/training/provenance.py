"""Checks that a run matches its checkpoint: in its graphs, constants, starting hyperparameters and data."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from ..executor import updated_variables
from ..values.arrays import Array
from ..values.storage import VariableStorage
from .checkpoints import RunPosition, SavedRun
from .dataset import Dataset, summary
from .process_group import ProcessGroup
from .schedules import Schedule
from .stream import Stream
from .trainable import Trainable
from .validation import Validation

MOST_NUMBERS = 4  # of the changed constants that a message lists


class Provenance:
    """The constructor reads all of the data that comes as arrays, and the variables that training does not update."""

    def __init__(
        self,
        function: Trainable,
        data: Dataset | Stream,
        validation: Validation | None,
        schedule: Schedule,
        group: ProcessGroup,
    ) -> None:
        self._function, self._data, self._schedule, self._group = function, data, schedule, group
        self._names = {storage: name for name, storage in function.storages().items()}
        self._scheduled = [
            self._names[each] if isinstance(each, VariableStorage) else each for each in schedule.targets
        ]
        self._scheduled_storages = [each for each in schedule.targets if isinstance(each, VariableStorage)]
        self._starts = {
            "training": _InitialState("training", function, data, schedule.arguments, self._scheduled_storages)
        }
        sources = {"training": data}
        if validation:
            validator, sources["validation"] = validation.function, validation.data
            self._starts["validation"] = _InitialState(
                "validation", validator, validation.data, (), list(function.executor.variables)
            )
        self._streams = {role: source for role, source in sources.items() if isinstance(source, Stream)}
        for stream in self._streams.values():
            stream.keep_checksums(schedule.arguments.values())
        self._records = {role: start.record for role, start in self._starts.items()}

    def record(self) -> dict[str, Any]:
        """What a checkpoint keeps of the run so far."""
        applied = self._schedule.applied.items()
        schedule = {
            name: [[epoch, values[position]] for epoch, values in applied]
            for position, name in enumerate(self._scheduled)
        }
        batches = {role: stream.checksums for role, stream in self._streams.items()}
        return {"starts": self._records, "schedule": schedule, "batches": batches}

    def follow(self, saved: SavedRun, finished: bool, has_callbacks: bool) -> list[str]:
        """How this run differs from the saved one. If it does not, it takes over that run's record.

        The user's batches are generated again, up to the saved position. No variable changes.
        """
        old = saved.provenance
        found = self._follow_record(old, saved, finished) if old else self._check_format_1(saved, has_callbacks)
        if differences := self._of_first_rank(found):
            return differences
        return self._of_first_rank(self._replay(saved.position, old["batches"] if old else {}))

    def _of_first_rank(self, differences: Iterator[str]) -> list[str]:
        """The differences that the first rank found. They decide, since all ranks take its variables."""
        return list(json.loads(self._group.broadcast(json.dumps(list(differences)).encode())))

    def _follow_record(self, old: Mapping[str, Any], saved: SavedRun, finished: bool) -> Iterator[str]:
        if old["starts"].keys() != self._starts.keys():
            yield "only one of the two has a validation function"
            return
        for role, start in self._starts.items():
            yield from start.differences(old["starts"][role], saved.values)
        yield from self._follow_schedule(old["schedule"], finished)
        self._records = old["starts"]

    def _follow_schedule(self, old: Mapping[str, Sequence[tuple[int, float]]], finished: bool) -> Iterator[str]:
        """A run that is made longer may stretch its schedule, so then only the first values must agree."""
        if unmatched := sorted(old.keys() ^ set(self._scheduled)):
            yield f"only one of the two has a schedule for {unmatched[0]!r}"
            return
        for pairs in zip(*(old[name] for name in self._scheduled), strict=True):
            epoch = pairs[0][0]
            self._schedule.applied[epoch] = values = [value for _, value in pairs]
            if finished or not epoch:
                for name, then, now in zip(self._scheduled, values, self._schedule.values(epoch), strict=True):
                    if then != now.item():
                        yield f"the schedule of {name!r} gave {then:g} in epoch {epoch + 1}, but gives {now:g} now"
                        return

    def _replay(self, position: RunPosition, old: Mapping[str, Sequence[int | None]]) -> Iterator[str]:
        for number in range(len(position.figures) + bool(position.steps)):
            count = None if number < len(position.figures) else position.steps * self._group.size
            for role, stream in self._streams.items():
                then = next(iter(old.get(role, ())[number:]), None)
                if then is not None or (count and role == "training"):
                    stream.replay(number, count)
                    if then is not None and then != (stream.checksums or ())[number]:
                        yield f"the {role} batches of epoch {number + 1} differ, or come in another order"
                        return

    def _check_format_1(self, saved: SavedRun, has_callbacks: bool) -> Iterator[str]:
        """Such a file has no starting values, so a scalar that differs may have been set by a callback."""
        if isinstance(self._data, Dataset) and saved.position.fingerprint not in (None, self._data.sample_checksum()):
            yield "the training data differs"
        exempt = {*updated_variables(self._function.executor), *self._scheduled_storages}
        for storage, value in saved.values.items():
            if storage not in exempt and (storage.shape or not has_callbacks) and not holds(storage, value):
                yield f"the variable {self._names[storage]!r} had other values"


def holds(storage: VariableStorage, value: Array) -> bool:
    return bool(np.array_equal(storage.read(borrow=False), value, equal_nan=True))


class _InitialState:
    """The state of one function and its data as a run begins. `record` is what a checkpoint keeps of that.

    `role` is "training" or "validation". The `scheduled` inputs and the `exempt` variables are checked elsewhere.
    """

    def __init__(
        self,
        role: str,
        function: Trainable,
        data: Dataset | Stream,
        scheduled: Collection[str],
        exempt: Collection[VariableStorage],
    ) -> None:
        self._role, self._function = role, function
        fingerprint, self._storages = function.fingerprint()
        # Weights may start anywhere, as they do when a script has no seed.
        settings = {
            self._storages[position] for position in fingerprint["settings"] if not self._storages[position].changed
        }
        unchecked = {*updated_variables(function.executor)} - settings | {*exempt}
        variables = [
            None if storage in unchecked else summary(storage.read(borrow=False)) for storage in self._storages
        ]
        arrays = None
        if isinstance(data, Dataset):
            inputs = enumerate(function.signature.inputs)
            arrays = [None if each.name in scheduled else data.summary(position) for position, each in inputs]
        self.record: dict[str, Any] = {**fingerprint, "variables": variables, "data": arrays}

    def differences(self, old: Mapping[str, Any], saved: Mapping[VariableStorage, Array]) -> Iterator[str]:
        """How it differs from the `old` record. A variable may also hold its `saved` value, if training continues."""
        new, role = self.record, self._role
        if old["graph"] != new["graph"]:
            yield f"the {role} function's graph differs"
            return
        if old["constants"] != new["constants"]:
            lost, gained = ([x for x in a["numbers"] if x not in b["numbers"]] for a, b in ((old, new), (new, old)))
            change = f" ({', '.join(lost[:MOST_NUMBERS])} then, {', '.join(gained[:MOST_NUMBERS])} now)"
            yield f"the {role} function's constants differ{change if lost and gained else ''}"
        names = {storage: name for name, storage in self._function.storages().items()}
        for storage, then, now in zip(self._storages, old["variables"], new["variables"], strict=True):
            if then and now and then != now and not (storage in saved and summary(saved[storage]) == now):
                values = "had other values" if storage.shape else f"started at {then}, but is {now} now"
                yield f"the variable {names[storage]!r} {values}"
        if (old["data"] is None) != (new["data"] is None):
            yield f"the {role} data came as {'batches' if old['data'] is None else 'arrays'}"
            return
        for parameter, then, now in zip_longest(self._function.signature.inputs, old["data"] or (), new["data"] or ()):
            if then and now and then != now:
                yield f"the {role} data for {parameter.label} differs"
