"""What `import lasagne` provides."""

from __future__ import annotations

from importlib import import_module
from types import ModuleType

from ..dsl import init, layers, nonlinearities, objectives, random, regularization, updates, utils
from ..dsl.layers.shape import padded
from ..dsl.tensor import nnet
from . import gpu_layers, prerelease
from .modules import provide, public
from .refusals import refusals

_CONV1D_WAYS = ("mc0", "mc1", "md", "sc", "sd", "unstrided")


def populate() -> None:
    """Fill the module `lasagne`, which is being imported."""
    import_module("theano")
    prerelease.add_layer_methods()
    aliases = gpu_layers.names()
    prerelease.accept_old_keywords(kind for table in (public(layers), *aliases.values()) for kind in table.values())
    parts = [part for part in vars(layers).values() if isinstance(part, ModuleType) and hasattr(part, "__all__")]
    provide(
        {
            "lasagne": {"__version__": "0.2.dev1"},
            "lasagne.init": public(init),
            "lasagne.layers": public(layers),
            "lasagne.nonlinearities": public(nonlinearities),
            "lasagne.objectives": public(objectives),
            "lasagne.random": {"get_rng": random.get_rng, "set_rng": random.set_rng},
            "lasagne.regularization": public(regularization),
            "lasagne.theano_extensions.conv": {f"conv1d_{way}": nnet.conv1d for way in _CONV1D_WAYS},
            "lasagne.theano_extensions.padding": {"pad": padded},
            "lasagne.updates": public(updates),
            "lasagne.utils": public(utils),
        },
        {f"lasagne.layers.{part.__name__.rpartition('.')[2]}": public(part) for part in parts},
        aliases,
        {
            "lasagne.layers.conv": {
                "conv_input_length": layers.conv.conv_input_length,
                "conv_output_length": layers.conv.conv_output_length,
            },
            "lasagne.layers.dense": {"NonlinearityLayer": layers.NonlinearityLayer},
            "lasagne.layers.local": {"LocallyConnected2DLayer": layers.LocallyConnected2DLayer},
            "lasagne.layers.pool": {"pool_2d": nnet.pool_2d, "pool_output_length": layers.pool.pool_output_length},
        },
        {
            "lasagne.layers": {"get_all_non_bias_params": prerelease.get_all_non_bias_params},
            "lasagne.objectives": {
                "MaskedObjective": prerelease.MaskedObjective,
                "Objective": prerelease.Objective,
                "mse": objectives.squared_error,
            },
        },
        *refusals("lasagne"),
    )
