"""One call of `fit`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NoReturn

import numpy as np

from ..executor import updated_variables
from ..values.arrays import Array
from ..values.memory import require
from ..values.storage import VariableStorage, adopt_together, read_together, write_together
from .checkpoints import Checkpoint, RunPosition, SavedRun
from .dataset import USUAL_BATCH_SIZE, Dataset
from .epochs import Epoch, RowEpoch, StreamEpoch
from .history import BatchReport, EpochReport, History
from .options import Options
from .progress import Progress
from .schedules import Schedule
from .snapshots import Snapshot
from .stopping import EarlyStopping
from .stream import Stream
from .trainable import Trainable

SEED_LIMIT = 1 << 64


class TrainingRun:
    """The constructor checks the whole request and changes nothing."""

    def __init__(
        self,
        function: Trainable,
        data: Sequence[Any],
        named: Mapping[str, Any],
        validator: Trainable | None,
        held_out: Sequence[Any],
        options: Options,
    ) -> None:
        self._function, self._options, self._group = function, options, function.group
        self._updated = updated_variables(function.executor)
        self._schedule = Schedule(options.schedule or {}, function.signature.inputs, function.find_storage)
        if twice := [name for name in named if name in self._schedule.arguments]:
            raise TypeError(f"fit got both a value and a schedule for {twice[0]!r}")
        self._data = _training_data(function, data, {**named, **self._schedule.arguments}, options)
        if isinstance(self._data, Dataset):
            require(self._data.epoch_bytes(copied=options.shuffle), "the order of the rows and a batch of them")
        self._validation = None
        if validator:
            from .validation import Validation  # here, so that a plain fit starts sooner

            self._validation = Validation(validator, _validation_data(validator, held_out, options), self._group)
        self.history = function.history_type(function.outputs, validator and validator.outputs)
        self._early_stopping = None
        if (name := options.early_stopping) is not None:
            self._early_stopping = EarlyStopping(
                name, self.history.labels, options.patience, options.min_delta, options.maximize
            )
        self._checkpoint = self._provenance = None
        if options.checkpoint is not None:
            from .provenance import Provenance  # here, so that a plain fit starts sooner

            variables = function.storages(), function.identities()
            self._checkpoint = Checkpoint(options.checkpoint, *variables, self._settings(), self._group)
            self._provenance = Provenance(function, self._data, self._validation, self._schedule, self._group)
        self._seed, self._resumed = 0, RunPosition(0, [], 0, 0, [], False)
        self._best: dict[VariableStorage, Array] = {}
        self._snapshot: Snapshot | None = None
        self._bar = Progress(options.epochs) if options.progress and self._group.rank == 0 else None

    def train(self) -> History:
        self._begin()
        try:
            while not self._is_finished() and self._train_epoch(len(self.history)):
                pass
        finally:
            if self._bar:
                self._bar.close()
        if self._best:
            adopt_together({storage: storage.prepared(value, borrow=True) for storage, value in self._best.items()})
        return self.history

    def _is_finished(self) -> bool:
        epochs, stopping = self._options.epochs, self._early_stopping
        return (epochs is not None and len(self.history) >= epochs) or bool(stopping and stopping.exhausted)

    def _settings(self) -> dict[str, Any]:
        options, data = self._options, self._data
        rows = {"rows": data.rows, "batch_size": data.batch_size} if isinstance(data, Dataset) else {"rows": None}
        stopping = None
        if self._early_stopping:
            stopping = [options.early_stopping, float(options.min_delta), self._early_stopping.maximize]
        order = {"shuffle": bool(options.shuffle), "seed": options.seed, "ranks": self._group.size}
        return rows | order | {"outputs": self.history.labels, "early_stopping": stopping}

    def _begin(self) -> None:
        """Bring every rank to the same state: that of the checkpoint, if there is one."""
        options, saved = self._options, self._checkpoint and self._checkpoint.load(self._updated)
        if self._validation:
            self._validation.check()
        if saved:
            self._accept(saved)
        self._group.broadcast_variables(self._function.executor)
        if options.shuffle and isinstance(self._data, Dataset):
            seed = self._function.draw_seed() if options.seed is None else options.seed % SEED_LIMIT
            self._seed = int.from_bytes(self._group.broadcast(seed.to_bytes(8)))
        if saved:
            from .provenance import holds

            self._resumed, self._seed, self._best = saved.position, saved.position.seed, saved.best
            # The others started as they did in the saved run, so one differs only if a schedule or callback set it.
            write_together({x: new for x, new in saved.values.items() if x in self._updated or not holds(x, new)})

    def _accept(self, saved: SavedRun) -> None:
        """Take over the saved run's history, or refuse the file."""
        assert self._checkpoint
        assert self._provenance
        for figures in saved.position.figures:
            self._record(figures)
        has_callbacks = bool(self._options.on_epoch or self._options.on_batch)
        if differences := self._provenance.follow(saved, self._is_finished(), has_callbacks):
            self._checkpoint.refuse(differences)
        self._checkpoint.announce(saved.position, self._is_finished())

    def _train_epoch(self, number: int) -> bool:
        """Returns False if a callback asked to stop."""
        options, resumed = self._options, self._resumed
        epoch = self._epoch(number)
        if number == len(resumed.figures) and resumed.steps:
            epoch.skip(resumed.steps, resumed.rows, resumed.totals)
            # The variables have their values from the checkpoint, where a callback may have changed them.
            self._schedule.apply(number, variables=False)
        else:
            self._schedule.apply(number)
        if self._snapshot:
            self._snapshot.take()
        elif options.guard and self._updated:
            purpose = "the guard's copy of the variables, which guard=False avoids,"
            self._snapshot = self._function.executor.snapshot(purpose)
        if number == len(resumed.figures) and (self._checkpoint or (self._early_stopping and not self._best)):
            # Check the memory now, and not after an epoch that may take hours.
            size = sum(math.prod(storage.shape) * storage.dtype.itemsize for storage in self._updated)
            require(size, "a copy of the variables, for early stopping or the checkpoint,")
        if not self._train_batches(epoch, number):
            return False
        self._check_variables(epoch, number)
        if self._record(epoch.means + (self._validation.metrics(number) if self._validation else [])):
            self._best.clear()  # first, so that the two need not fit in memory together
            self._best = read_together({storage: storage for storage in self._updated})
        if self._bar:
            self._bar.update(number, 1, dict(zip(self.history.labels, self.history.figures[-1], strict=True)))
        continues, history = True, self.history
        if options.on_epoch:
            validation = history.validation[-1] if self._validation else None
            continues = self._run_callback(options.on_epoch, EpochReport(number + 1, history[-1], validation, history))
        self._save(epoch, number, finished=True)
        return continues

    def _train_batches(self, epoch: Epoch, number: int) -> bool:
        options, labels = self._options, self._function.outputs.labels
        on_batch, every = options.on_batch, options.checkpoint_every
        while epoch.step() if on_batch else epoch.advance(every and every - epoch.steps % every):
            if self._bar:
                self._bar.update(number, epoch.fraction, dict(zip(labels, epoch.means, strict=True)))
            if options.guard and labels and not math.isfinite(total := epoch.totals.item(0)):
                kind = "NaN" if math.isnan(total) else "infinite"
                self._raise_divergence(f"{labels[0]} turned {kind} in", epoch, number)
            if on_batch:
                report = BatchReport(number + 1, epoch.steps, self._function.outputs.arrange(epoch.latest))
                if not self._run_callback(on_batch, report):
                    self._check_variables(epoch, number)
                    self._save(epoch, number, finished=False)
                    return False
            if every and not epoch.steps % every:
                self._save(epoch, number, finished=False)
        return True

    def _epoch(self, number: int) -> Epoch:
        function, options = self._function, self._options
        if isinstance(self._data, Stream):
            return StreamEpoch(function.executor, self._group, self._data, number)
        keys = (self._seed, number) if options.shuffle else None
        stops_on_nan = options.guard and bool(function.outputs.labels)
        return RowEpoch(function.executor, self._group, self._data, keys, stops_on_nan)

    def _record(self, figures: list[float]) -> bool:
        """Add an epoch to the history, and say whether it is early stopping's best."""
        self.history.add(figures)
        if is_best := bool(self._early_stopping and self._early_stopping.improves(figures)):
            self.history.best_epoch = len(self.history)
        return is_best

    def _run_callback(self, callback: Callable[[Any], object], report: object) -> bool:
        """Returns whether training continues. All ranks stop if one does."""
        try:
            callback(report)
            stops = 0.0
        except StopIteration:
            stops = 1.0
        return not self._group.all_reduce(np.array([stops])).item()

    def _save(self, epoch: Epoch, number: int, finished: bool) -> None:
        if self._checkpoint and self._provenance:
            self._check_variables(epoch, number)
            within = (0, 0, []) if finished else (epoch.steps, epoch.rows, epoch.totals.tolist())
            position = RunPosition(self._seed, self.history.figures, *within, bool(self._best))
            self._checkpoint.save(position, self._best, self._provenance.record())

    def _check_variables(self, epoch: Epoch, number: int) -> None:
        if self._snapshot and (non_finite := self._snapshot.first_non_finite()):
            name = next(name for name, storage in self._function.storages().items() if storage is non_finite)
            self._raise_divergence(f"the variable {name!r} held NaN or infinity after", epoch, number)

    def _raise_divergence(self, finding: str, epoch: Epoch, number: int) -> NoReturn:
        if self._snapshot:
            self._snapshot.restore()
        undone = " That epoch is undone." if self._snapshot else ""
        raise FloatingPointError(
            f"fit stopped: {finding} batch {epoch.steps} of epoch {number + 1}.{undone} "
            "Look for NaN in the data, scale it, or lower the learning rate"
        )


def _training_data(
    function: Trainable, data: Sequence[Any], named: Mapping[str, Any], options: Options
) -> Dataset | Stream:
    signature = function.signature
    if unknown := named.keys() - {each.name for each in signature.inputs}:
        known = ", ".join(field.name for field in fields(Options))
        raise TypeError(
            f"{min(unknown)!r} is no input of {signature.title}, nor one of fit's options: validation, {known}"
        )
    if options.batches is None:
        return Dataset(signature.inputs, signature.match(data, named), options.batch_size)
    if data or options.batch_size is not None:
        raise TypeError("fit takes either arrays and a batch_size, or batches. Beside batches, give scalars by name")
    return Stream(signature, options.batches, named, once=options.epochs in (0, 1))


def _validation_data(function: Trainable, data: Sequence[Any], options: Options) -> Dataset | Stream:
    if updated_variables(function.executor):
        raise ValueError(
            "the validation function has updates, so it would learn from the held-out data or draw noise. "
            "Compile one with no updates, from get_output(network, deterministic=True)"
        )
    signature = function.signature
    if len(data) == 1 and callable(data[0]):
        return Stream(signature, data[0], {}, once=False)
    return Dataset(signature.inputs, signature.match(data, {}), None, options.batch_size or USUAL_BATCH_SIZE)
