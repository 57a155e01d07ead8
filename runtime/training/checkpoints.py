"""Checkpoints: weight files that also say where a run was."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

from .. import weights
from ..files import Filename, read_whole, write_atomically
from ..values.arrays import Array
from ..values.memory import require
from ..values.storage import VariableStorage, read_together
from .process_group import ProcessGroup

KEY, FORMAT = weights.CHECKPOINT_KEY, 2  # format 1 has no provenance
BEST = "__best__."  # before the names of the values that early stopping would restore


@dataclass(frozen=True)
class RunPosition:
    """How far a run has come. Checkpoints store these fields by name."""

    seed: int
    figures: list[list[float]]  # the metrics of each finished epoch
    steps: int  # this field and the next two describe the unfinished epoch
    rows: int
    totals: list[float]
    has_best: bool
    fingerprint: int | None = None  # format 1 only: a checksum of some rows of the data


@dataclass(frozen=True)
class SavedRun:
    position: RunPosition
    values: dict[VariableStorage, Array]
    best: dict[VariableStorage, Array]
    provenance: dict[str, Any] | None


class Checkpoint:
    """The file of a run with these `settings`, which another run must share to resume from it."""

    def __init__(
        self,
        path: Filename,
        storages: Mapping[str, VariableStorage],
        identities: weights.Identities,
        settings: Mapping[str, Any],
        group: ProcessGroup,
    ) -> None:
        self._path, self._storages, self._settings, self._group = os.fsdecode(path), storages, settings, group
        self._identities = identities
        self._file = os.path.realpath(self._path)  # a callback may change the working folder
        folder = os.path.dirname(self._file)
        if group.rank == 0 and (self._path.endswith((os.sep, "/")) or os.path.isdir(self._file)):
            raise IsADirectoryError(f"fit's checkpoint must name a file, but {self._path!r} names a folder")
        if group.rank == 0 and not os.access(folder, os.W_OK | os.X_OK):
            raise FileNotFoundError(f"cannot write the checkpoint {self._path}: {folder} is missing or read-only")

    def save(self, position: RunPosition, best: Mapping[VariableStorage, Array], provenance: Mapping[str, Any]) -> None:
        if self._group.rank == 0:
            arrays = read_together(self._storages)
            arrays |= {BEST + name: best[storage] for name, storage in self._storages.items() if storage in best}
            run = {
                "format": FORMAT,
                "settings": self._settings,
                "variables": list(self._storages),
                "place": asdict(position),
            }
            run["provenance"] = provenance
            write_atomically(self._file, weights.pieces(arrays, self._identities, {KEY: json.dumps(run)}))

    def load(self, updated: list[VariableStorage]) -> SavedRun | None:
        """What the file holds, if there is one. Nothing is changed."""
        if (content := self._content()) is None:
            return None
        path = self._path
        file = weights.WeightFile(content, path)
        position, provenance = self._parse_notes(file.notes)
        models = {name: (storage.dtype.name, storage.shape) for name, storage in self._storages.items()}
        restored = {
            name: models[name] for name, storage in self._storages.items() if position.has_best and storage in updated
        }
        try:
            values, best = file.arrays(models, self._identities), file.arrays(restored, self._identities, BEST)
        except ValueError as error:
            self.refuse([str(error)])
        require(sum(array.nbytes for array in best.values()), f"the best values in {path}")
        by_storage = {self._storages[name]: array for name, array in values.items()}
        return SavedRun(
            position, by_storage, {self._storages[name]: array.copy() for name, array in best.items()}, provenance
        )

    def refuse(self, differences: Sequence[str]) -> NoReturn:
        raise ValueError(
            f"{self._path} is a checkpoint of another run: {'; '.join(differences)}. To start afresh, delete it or "
            "name another file. To start from its weights, name another file, and first pass this one to load_weights "
            "with a function that only predicts, which leaves out the optimiser and its settings"
        ) from None

    def announce(self, position: RunPosition, finished: bool) -> None:
        """Say on standard error that the run resumes from the file."""
        if self._group.rank == 0:
            epochs = len(position.figures)
            where = f"batch {position.steps} of epoch {epochs + 1}" if position.steps else f"epoch {epochs}"
            rest = " That run is finished, so nothing is left to train." if finished else ""
            print(f"fit resumes from {self._path}, after {where}.{rest}", file=sys.stderr, flush=True)

    def _content(self) -> bytes | None:
        """The first rank's file, if it has one. Other ranks need not see it."""
        exists = self._group.rank == 0 and os.path.exists(self._file)
        if not self._group.broadcast(b"+" if exists else b""):
            return None
        return self._group.broadcast(read_whole(self._file) if exists else b"")

    def _parse_notes(self, notes: Mapping[str, str]) -> tuple[RunPosition, dict[str, Any] | None]:
        path = self._path
        if KEY not in notes:
            raise ValueError(f"{path} holds weights, but is no checkpoint. Load them with load_weights")
        try:
            run = json.loads(notes[KEY])
            if (version := run["format"]) in (1, FORMAT):
                position, settings, names = RunPosition(**run["place"]), dict(run["settings"]), set(run["variables"])
                provenance = None if version == 1 else dict(run["provenance"])
        except ValueError, TypeError, KeyError:
            raise ValueError(f"{path} is a damaged checkpoint") from None
        if version not in (1, FORMAT):
            raise ValueError(f"{path} is a checkpoint of format {version}, but this forno reads formats 1 and {FORMAT}")
        if unmatched := sorted(names ^ set(self._storages)):
            self.refuse([f"it is of another function, and only one of the two has {unmatched[0]!r}"])
        changed = {name: value for name, value in self._settings.items() if settings.get(name) != value}
        if changed:
            self.refuse([f"it has {x}={settings.get(x)!r}, but this one has {value!r}" for x, value in changed.items()])
        return position, provenance
