"""What `import theano` provides."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from collections.abc import Iterable
from functools import wraps
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import functions, tensor
from ..dsl import gradient, printing, random, sparse
from ..dsl.computation import clone
from ..dsl.graph import toposort
from ..dsl.ifelse import ifelse
from ..dsl.scan import looping
from ..dsl.shared import SharedVariable, shared
from ..dsl.tensor import extra_ops, linalg, nnet, sorting, subscripts, xlogx
from ..dsl.types import upcast
from ..dsl.variable import TensorVariable
from ..runtime.values import errors
from ..runtime.values.dtypes import DTYPES, kind_of
from . import batch_normalization, convolutions, nnet_extras
from .flags import adopt_theano_defaults, change_flags, config
from .modules import Names, provide, public
from .op_from_graph import OpFromGraph
from .refusals import refusals, refuse_internals
from .removed_names import restore_removed_names


class Mode:
    """Any of Theano's ways of compiling. forno has one way, so all arguments are ignored."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def including(self, *names: str) -> Mode:
        return self

    excluding = requiring = including


@wraps(functions.function)
def function(*arguments: Any, **options: Any) -> functions.Function:
    given = inspect.signature(functions.function).bind(*arguments, **options).arguments
    given["on_unused_input"] = given.get("on_unused_input") or config.on_unused_input
    return functions.function(**given)


def _leaves(variables: Iterable[TensorVariable]) -> list[TensorVariable]:
    return [node for node in toposort(variables) if not node.inputs]


def _owner(variable: TensorVariable) -> SimpleNamespace | None:
    """How Theano leads from a result back to its operands, as in `labels.owner.inputs[0].set_value(...)`."""
    return (
        SimpleNamespace(op=variable.op, inputs=list(variable.inputs), outputs=[variable]) if variable.inputs else None
    )


def populate() -> None:
    """Fill the module `theano`, which is being imported."""
    adopt_theano_defaults()
    restore_removed_names()
    setattr(TensorVariable, "owner", property(_owner))  # noqa: B010
    refuse_internals(functions.Function)
    provide(_graphs_and_functions(), _tensors(), convolutions.names(), nnet_extras.names(), _devices())
    provide(*refusals("theano"))


def _graphs_and_functions() -> dict[str, Names]:
    variables = {"Constant": tensor.TensorConstant, "Variable": TensorVariable}
    sharing = {"SharedVariable": SharedVariable, "shared": shared}
    modes = {"FAST_COMPILE": Mode(), "FAST_RUN": Mode(), "Mode": Mode, "get_default_mode": Mode, "get_mode": Mode}
    modes |= dict.fromkeys(["DebugMode", "MonitorMode", "ProfileMode"], Mode)
    compiling = public(functions) | sharing | modes | {"OpFromGraph": OpFromGraph, "function": function}
    settings = {"change_flags": change_flags, "config": config}
    missing = {"MissingInputError": errors.MissingInputError}
    return {
        "theano": {
            **compiling,
            **settings,
            **{name: value for name, value in public(looping).items() if name != "until"},
            **variables,
            **{name: getattr(tensor, name) for name in ("Lop", "Rop", "dot", "get_scalar_constant_value", "grad")},
            "OrderedUpdates": OrderedDict,
            "__version__": "1.0.5",
            "_asarray": np.asarray,
            "clone": clone,
            "pp": printing.pp,
            "pprint": printing.pp,
        },
        "theano.compat": {"OrderedDict": OrderedDict},
        "theano.compat.python2x": {"OrderedDict": OrderedDict},
        "theano.compile": compiling | {"UnusedInputError": errors.UnusedInputError},
        "theano.compile.builders": {"OpFromGraph": OpFromGraph},
        "theano.compile.function_module": {"Function": functions.Function, "UnusedInputError": errors.UnusedInputError},
        "theano.compile.io": {"In": functions.In, "Out": functions.Out},
        "theano.compile.mode": modes,
        "theano.compile.nanguardmode": {"NanGuardMode": Mode},
        "theano.compile.sharedvalue": sharing,
        "theano.configparser": settings,
        "theano.gof": variables | missing,
        "theano.gof.fg": missing,
        "theano.gof.graph": variables | {"ancestors": lambda variables: toposort(variables)[::-1], "inputs": _leaves},
        "theano.gradient": public(gradient),
        "theano.ifelse": {"ifelse": ifelse},
        "theano.printing": public(printing),
        "theano.scalar": {"upcast": upcast},
        "theano.sparse": public(sparse),
        "theano.sparse.basic": public(sparse),
        "theano.scan_module": public(looping),
        "theano.scan_module.scan_utils": {"until": looping.until},
        "theano.updates": {"OrderedUpdates": OrderedDict},
        "theano.version": {"version": "1.0.5"},
    }


def _tensors() -> dict[str, Names]:
    dtypes = {"float": "f", "continuous": "f", "int": "i", "uint": "u", "integer": "iu", "discrete": "biu"}
    basic = {
        **{name: value for name, value in public(tensor).items() if name != "subtensor"},  # a module in Theano
        **{f"{group}_dtypes": [name for name in DTYPES if kind_of(name) in kinds] for group, kinds in dtypes.items()},
        "Constant": tensor.TensorConstant,
        "Tensor": tensor.TensorType,
        "Variable": TensorVariable,
        "_shared": shared,
        "config": config,
        "verify_grad": gradient.verify_grad,
    }
    activations = public(nnet) | {"ultra_fast_sigmoid": nnet.sigmoid}
    return {
        "theano.sandbox.linalg": public(linalg),
        "theano.sandbox.rng_mrg": {"MRG_RandomStreams": random.MRG_RandomStreams},
        "theano.sandbox.softsign": {"softsign": nnet.softsign},
        "theano.tensor": basic,
        "theano.tensor.basic": basic,
        "theano.tensor.extra_ops": public(extra_ops),
        "theano.tensor.nlinalg": public(linalg),
        "theano.tensor.nnet": activations | {"batch_normalization": batch_normalization.batch_normalization},
        "theano.tensor.nnet.bn": public(batch_normalization),
        "theano.tensor.nnet.nnet": activations,
        "theano.tensor.nnet.sigm": activations,
        "theano.tensor.raw_random": {"RandomStreamsBase": random.RandomStreams},
        "theano.tensor.shared_randomstreams": {"RandomStreams": random.RandomStreams},
        "theano.tensor.sharedvar": dict.fromkeys(["ScalarSharedVariable", "TensorSharedVariable"], SharedVariable),
        "theano.tensor.slinalg": public(linalg),
        "theano.tensor.sort": public(sorting),
        "theano.tensor.subtensor": public(subscripts),
        "theano.tensor.type": {"TensorType": tensor.TensorType},
        "theano.tensor.var": {"TensorConstant": tensor.TensorConstant, "TensorVariable": TensorVariable},
        "theano.tensor.xlogx": {"xlogx": xlogx.xlogx, "xlogy0": xlogx.xlogy0},
    }


def _devices() -> dict[str, Names]:
    """A program that finds no GPU keeps to the ordinary ops."""
    return {
        "theano.gpuarray": {"pygpu_activated": False},
        "theano.sandbox.cuda": {"cuda_available": False, "cuda_enabled": False, "use": lambda *_, **__: None},
        "theano.sandbox.cuda.dnn": {"dnn_available": lambda: False},
    }
