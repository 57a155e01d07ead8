"""A compiled function as users see it, whether it is compiled just in time or ahead of time."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from .executor import Executor
from .signature import Parameter, Signature
from .values.storage import VariableStorage

if TYPE_CHECKING:
    from .files import Filename
    from .identity import WeightIdentity
    from .training.dataset import Feed
    from .training.history import BatchReport, EpochReport, History
    from .training.process_group import ProcessGroup
    from .training.schedules import Rule
    from .training.stream import Batches
    from .training.trainable import Fingerprint, Trainable
    from .training.validation import ValidationPlan


class NativeFunction(partial[Any]):
    """A `partial`, since that is written in C and so reaches the native entry point with no Python frame.

    With `keys`, the outputs come as a dict. `labels` name the outputs in the progress bar.
    """

    _executor: Executor
    _signature: Signature
    _keys: Sequence[Hashable] | None
    labels: Sequence[str]
    _group: ProcessGroup | None = None  # None if it trains in this process alone
    _history_type: ClassVar[type[History] | None] = None  # a subclass of `History` for `fit` to return

    @classmethod
    def around(
        cls, executor: Executor, signature: Signature, keys: Sequence[Hashable] | None, labels: Sequence[str]
    ) -> Self:
        # These closures do not refer to the function, so it and its memory are freed with the last reference.
        def converting(*positional: Any, **named: Any) -> Any:
            if attempt and (named or len(positional) < len(signature.inputs)):
                positional, named = tuple(signature.match(positional, named)), {}
                if (result := attempt(*positional)) is not None:
                    return result
            return executor.call(signature.arrays(positional, named))

        native = executor.native_entry
        attempt = native.entry_point() if native else None
        entry = native.entry_point(converting) if native else converting

        def keyed(*positional: Any, **named: Any) -> Any:
            return dict(zip(keys or (), entry(*positional, **named), strict=True))

        function = cls(entry if keys is None else keyed)
        function._executor, function._signature = executor, signature
        function._keys, function.labels = keys, labels
        return function

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Do not bind `self` when it is a class attribute, as a plain `partial` would."""
        return self

    @property
    def parameters(self) -> Sequence[Parameter]:
        return self._signature.parameters

    def __repr__(self) -> str:
        labels = ", ".join(parameter.label for parameter in self._signature.inputs)
        return f"<{self._signature.title} of {labels or 'no inputs'}>"

    def fit(
        self,
        *data: Any,
        batch_size: int | None = None,
        epochs: int | None = 10,
        shuffle: bool = True,
        seed: int | None = None,
        progress: bool = True,
        batches: Batches | None = None,
        validation: Sequence[Any] | None = None,
        early_stopping: str | None = None,
        patience: int = 5,
        min_delta: float = 0.0,
        maximize: bool | None = None,
        schedule: Mapping[Any, Rule] | None = None,
        on_epoch: Callable[[EpochReport], object] | None = None,
        on_batch: Callable[[BatchReport], object] | None = None,
        checkpoint: Filename | None = None,
        checkpoint_every: int | None = None,
        guard: bool = True,
        **named: Any,
    ) -> History:
        """Train by calling the function on each minibatch of a data set, in a native loop.

        The function's updates do the learning, and a second `fit` goes on from where the first ended.

        Parameters
        ----------
        *data, **named : array-like, sparse matrix or scalar
            One value for each input, by position or by name. Arrays have shape (n_samples, ...) and are split along
            their first axis. A scalar is passed to every step.
        batch_size : int, optional
            The rows in a step: by default 20, or 1 for a function of single samples. A short last batch is included.
        epochs : int or None, default 10
            The number of passes over the data. With None, early stopping or a callback must end the run.
        shuffle : bool, default True
            Whether each epoch takes the rows in a new random order.
        seed : int, optional
            The seed of that order. By default it follows `forno.seed`.
        progress : bool, default True
            Whether to draw a progress bar on standard error.
        batches : iterable or callable, optional
            Batches of your own, in place of `data`: an iterable of tuples or dicts of arguments, or a function that
            takes the epoch, from 0, and returns one.
        validation : tuple, optional
            A function with no updates and its data, such as `(evaluate, X_val, y_val)`. It runs after each epoch, and
            its metrics are what it would return on the whole set, whatever the batch size.
        early_stopping : str, optional
            The name of the output to monitor, which is one of the validation function's if there is one. At the end,
            every updated variable goes back to its value in the best epoch.
        patience : int, default 5
            Training ends after this many epochs with no improvement.
        min_delta : float, default 0.0
            A change must exceed this to count as an improvement.
        maximize : bool, optional
            Whether higher is better. It may be left out for a name that implies it, such as "loss" or "accuracy".
        schedule : dict, optional
            Values to set before each epoch. A key is a scalar shared variable, its name, or the name of a scalar input.
            A value is a function of the epoch, from 0, or a list whose last entry holds from then on.
        on_epoch, on_batch : callable, optional
            Called with an `EpochReport` after each epoch, or a `BatchReport` after each step. Either may raise
            `StopIteration` to end the run.
        checkpoint : str or path, optional
            A file to write after each epoch. If it exists, the run resumes from it. A file from a run with another
            graph, other hyperparameters or other data is refused.
        checkpoint_every : int, optional
            Also write the checkpoint after each so many batches.
        guard : bool, default True
            Whether to raise `FloatingPointError`, and undo the epoch, if the first output or an updated variable turns
            NaN or infinite. This keeps a copy of the updated variables.

        Returns
        -------
        History
            A list with each epoch's mean outputs.

        Examples
        --------
        >>> x, centre = T.vector("x"), forno.shared(0.0)
        >>> loss = ((x - centre) ** 2).mean()
        >>> train = forno.function([x], loss, updates=updates.sgd(loss, [centre], 0.25))
        >>> train.fit(np.full(4, 4.0), batch_size=4, epochs=3, progress=False)
        [16.0, 4.0, 1.0]
        """
        # Here, so that a package that only predicts starts sooner.
        from .training.options import Options
        from .training.run import TrainingRun

        options = Options(
            batch_size, epochs, shuffle, seed, progress, batches, early_stopping, patience, min_delta,
            maximize, schedule, on_epoch, on_batch, checkpoint, checkpoint_every, guard,
        )  # fmt: skip
        validator, *held_out = validation if isinstance(validation, tuple | list) and validation else [None]
        if validation is not None and not isinstance(validator, NativeFunction):
            raise TypeError("fit's validation must be a function and its data, such as (evaluate, X_val, y_val)")
        return TrainingRun(
            self._trainable(), data, named, validator and validator._trainable(), held_out, options
        ).train()

    def _trainable(self) -> Trainable:
        from .training import history, process_group, trainable  # in one statement, since every fit runs it

        outputs = history.Outputs(self.labels, partial(_arrange, self._keys, self._executor.single))
        return trainable.Trainable(
            executor=self._executor,
            signature=self._signature,
            outputs=outputs,
            group=self._group or process_group.ProcessGroup(),
            storages=self._named_storages,
            find_storage=self._find_storage,
            draw_seed=self._draw_seed,
            history_type=self._history_type or history.History,
            identities=self._identities,
            plan=self._plan,
            fingerprint=self._fingerprint,
        )

    def _named_storages(self) -> dict[str, VariableStorage]:
        """Its variables, under the names that weight files use."""
        return {f"variable.{position}": storage for position, storage in enumerate(self._executor.variables, 1)}

    def _identities(self) -> dict[str, WeightIdentity]:
        """What weight files record of its variables, by the same names."""
        return {}

    def _find_storage(self, name: Any) -> VariableStorage:
        if name not in (storages := self._named_storages()):
            raise ValueError(f"{self._signature.title} has no scalar input or variable {name!r}")
        return storages[name]

    def _plan(self, feeds: Sequence[Feed]) -> ValidationPlan:
        """How to apply it to a whole data set, whose arrays feed its inputs in these ways."""
        raise NotImplementedError

    def _fingerprint(self) -> tuple[Fingerprint, Sequence[VariableStorage]]:
        """Its fingerprint, and its variables in the order in which the fingerprint numbers them."""
        raise NotImplementedError

    def _draw_seed(self) -> int:
        """A number below 2**64 for a `fit` that was given no seed."""
        return int.from_bytes(os.urandom(8))


def _arrange(keys: Sequence[Hashable] | None, single: bool, means: list[float]) -> Any:
    if keys is not None:
        return dict(zip(keys, means, strict=True))
    return means[0] if single else means
