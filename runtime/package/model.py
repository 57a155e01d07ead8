"""The Python side of a compiled package. It is copied into the package, and needs NumPy alone."""

from __future__ import annotations

import itertools
import operator
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np

from .. import weights as files
from ..cpu.records import Accepts
from ..executor import Chain, Executor, SizeExchange, Variables, variables_of
from ..files import Filename, read_whole
from ..function import NativeFunction
from ..identity import WeightIdentity
from ..parameters import parameter
from ..signature import Signature
from ..system import register_at_fork
from ..values.arrays import Array
from ..values.convert import ArrayType, convert
from ..values.errors import ShapeError
from ..values.memory import require
from ..values.origin import located
from ..values.storage import VariableStorage, read_together, write_together
from .reading import WEIGHTS, checksum, identities_in, read_manifest

if TYPE_CHECKING:
    from ..training.dataset import Feed
    from ..training.trainable import Fingerprint
    from ..training.validation import ValidationPlan
    from .manifest import FunctionEntry, StageEntry

MASK_64 = (1 << 64) - 1
GOLDEN = 0x9E3779B97F4A7C15

Operands = tuple[Variables, int, bool]  # an executor's `variables`, `output_count` and `single`


class Package(ABC):
    """A package's folder. A subclass loads the programs for one kind of device, and sets `target`."""

    target: str

    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(folder)
        self.manifest, self.states = read_manifest(folder), itertools.count()

    @abstractmethod
    def executor(
        self, function: FunctionEntry, stage: StageEntry, accepts: Sequence[Accepts], operands: Operands
    ) -> Executor:
        """An executor that finds its programs among those of a function's stage."""

    def signature(self, signature: Signature) -> Signature:
        """How a function takes its arguments on this kind of device."""
        return signature

    def read_checked(self, name: str) -> bytes:
        """The content of a file of code, which must be as the build wrote it."""
        try:
            content = read_whole(path := os.path.join(self.folder, name))
        except OSError as error:
            raise ImportError(f"cannot read {path}: {error.strerror}; copy or compile it again") from None
        if checksum(content) != self.manifest["checksums"].get(name):
            raise ImportError(
                f"{path} is damaged, or it and the manifest are from different builds; copy or compile it again"
            )
        return content


class Seeds:
    """The SplitMix64 generator, from which the C library also seeds its random streams."""

    def __init__(self) -> None:
        self.state: int | None = None  # with None, numbers come from the operating system

    def draw(self) -> int:
        if self.state is None:
            return int.from_bytes(os.urandom(8))
        self.state = (self.state + GOLDEN) & MASK_64
        return int(mixed(self.state))


def mixed(bits: Any) -> Any:
    """SplitMix64's output, for a state or an array of them."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor & MASK_64
    return bits ^ bits >> 31


class PackageFunction(NativeFunction):
    """A function of a compiled package."""

    _seeds: Seeds
    _storages: Mapping[str, VariableStorage]  # all of the model's
    _all_identities: Mapping[str, WeightIdentity]
    _entry: FunctionEntry
    _passes: Sequence[PackageFunction]

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a compiled package's function cannot be pickled; use save_weights and load_weights")

    def _named_storages(self) -> dict[str, VariableStorage]:
        return {name: storage for name, storage in self._storages.items() if storage in self._executor.variables}

    def _identities(self) -> dict[str, WeightIdentity]:
        # A package's checkpoints have always used the names of the whole model.
        own = {name: self._all_identities[name] for name in self._named_storages()}
        return {name: each._replace(by_position_alone=each.by_position) for name, each in own.items()}

    def _plan(self, feeds: Sequence[Feed]) -> ValidationPlan:
        from ..training.dataset import Feed
        from ..training.validation import Pass, ValidationPlan, usual_feeds

        if list(feeds) != usual_feeds(self._signature.inputs):  # the passes were compiled for those
            return ValidationPlan("mean" if Feed.ROW in feeds else "whole")
        split = self._entry["split"]
        pairs = zip(self._passes, split["passes"], strict=True)
        passes = [Pass(function._executor, each["operands"], each["rules"]) for function, each in pairs]
        return ValidationPlan(split["method"], passes, split["fixed_rows"], split["addresses_rows"])

    def _fingerprint(self) -> tuple[Fingerprint, Sequence[VariableStorage]]:
        storages = list(self._storages.values())
        return self._entry["fingerprint"], [storages[number] for number in self._entry["numbered"]]

    def _draw_seed(self) -> int:
        return self._seeds.draw()


class ModelState:
    """One state of the model, with the functions that share it. `weights` is a file, by default the package's own."""

    package: Package

    def __init__(self, weights: Filename | None = None, seed: int | None = None) -> None:
        self._variables = {each["name"]: each for each in self.package.manifest["variables"]}
        self._identities = identities_in(self.package.manifest)
        values = self._read(os.path.join(self.package.folder, WEIGHTS) if weights is None else weights)
        require(sum(value.nbytes for value in values.values()), "the model's variables")
        self._storages = {name: VariableStorage(value.copy()) for name, value in values.items()}
        self._seeds = Seeds()
        self.functions: dict[str, PackageFunction] = {}
        for entry in self.package.manifest["functions"]:
            self.functions[entry["name"]] = function = self._function(entry)
            setattr(self, entry["identifier"], function)
        if estimator := self.package.manifest["estimator"]:
            from .estimator import members  # here, so that other packages start sooner

            vars(self).update(members(estimator, self.functions))
        if seed is not None:
            self.seed(seed)
        elif next(self.package.states):  # only the first continues the file's streams, or all would draw the same noise
            self._restart_streams()
        _models.add(self)

    def get_weights(self) -> dict[str, Array]:
        """A copy of every variable, the optimiser's and the random streams' included."""
        return read_together(self._storages)

    def set_weights(self, values: Mapping[str, Any]) -> None:
        """Set some variables by name. If any value does not fit, none is set."""
        arrays = {}
        for name, value in values.items():
            if name not in self._variables:
                raise ValueError(f"there is no variable {name!r}; the variables are {list(self._variables)}")
            dtype, shape = self._variables[name]["dtype"], self._variables[name]["shape"]
            arrays[self._storages[name]] = convert(value, ArrayType(dtype, shape, broadcasts=False), name)
        write_together(arrays)

    def save_weights(self, path: Filename) -> None:
        """Write every variable to a safetensors file."""
        files.write(path, self.get_weights(), self._identities)

    def load_weights(self, path: Filename) -> None:
        """Set every variable from a safetensors file. If the file does not fit, none is set."""
        self.set_weights(self._read(path))

    def seed(self, value: int) -> None:
        """Restart the random streams, and fix the shuffling of `fit`."""
        self._seeds.state = operator.index(value) & MASK_64
        self._restart_streams()

    def _restart_streams(self) -> None:
        streams = [name for name, each in self._variables.items() if each["random"]]
        self.set_weights({name: np.array([self._seeds.draw()], np.uint64).view(np.uint32) for name in streams})

    def _read(self, path: Filename) -> dict[str, Array]:
        models = {name: (each["dtype"], tuple(each["shape"])) for name, each in self._variables.items()}
        return files.read(path, models, self._identities)

    def _function(self, entry: FunctionEntry) -> PackageFunction:
        parameters = []
        for position, each in enumerate(entry["inputs"], 1):
            type = ArrayType(each["dtype"], each["extents"])
            default = each["default"] and np.array(each["default"][0], each["dtype"]).reshape(each["default"][1])
            rules = default, each["allow_downcast"], each["strict"], each["sparse"]
            parameters.append(parameter(type, each["name"], position, *rules))
        executor = self._executor(entry, [each.accepts for each in parameters])
        labels = [each["label"] for each in entry["outputs"]]
        signature = self.package.signature(Signature(f"function {entry['name']!r}", parameters))
        function = PackageFunction.around(executor, signature, entry["keys"], labels)
        function._seeds, function._storages, function._all_identities = self._seeds, self._storages, self._identities
        function._entry = entry
        passes = entry["split"]["passes"] if "split" in entry else []
        function._passes = [self._function(each["function"]) for each in passes]
        return function

    def _executor(self, function: FunctionEntry, accepts: Sequence[Accepts]) -> Executor:
        storages, executors = list(self._storages.values()), list[Executor]()
        for stage in function["stages"]:
            variables = variables_of((storages[number] for number in stage["variables"]), stage["updated"])
            outputs = (len(function["outputs"]), function["single"]) if stage is function["stages"][-1] else (1, True)
            executors.append(self.package.executor(function, stage, accepts, (variables, *outputs)))
            accepts = [*accepts, Accepts.NOTHING]  # for the size that this stage computes
        return executors[0] if len(executors) == 1 else Chain(executors, SizeExchange())


_models: WeakSet[ModelState] = WeakSet()


def _restart_unseeded() -> None:
    """Forked children would otherwise all draw the same noise."""
    for model in list(_models):
        if model._seeds.state is None:
            model._restart_streams()


register_at_fork(after_in_child=_restart_unseeded)


def refusal(function: FunctionEntry, arguments: Sequence[Array]) -> ShapeError:
    given = ", ".join(str(each.shape if each.ndim else each) for each in arguments)
    return ShapeError(located(f"{function['takes']}, but got {given or 'variables that it does not accept'}"))
