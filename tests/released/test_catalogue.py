"""Every kind of pickle that a release wrote loads and gives that release's values, and new pickles have a format."""

import copy
import functools
import io
import lzma
import operator
import pickle
import pickletools
import sys
from collections import defaultdict
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import forno
import forno.tensor as T
from forno import estimators, layers
from forno.dsl import pickling
from forno.dsl.graph import Op, toposort
from forno.dsl.primitives import Elementwise
from tests.released import catalogue

STORED, NAMES = pickle.loads(lzma.decompress((Path(__file__).parent / "d9070c9" / catalogue.FILE).read_bytes()))


@pytest.fixture(autouse=True)
def _catalogue_under_its_stored_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "catalogue", catalogue)


def loaded(name):
    return pickle.loads(STORED[name][0])


@pytest.mark.parametrize("name", STORED)
def test_a_released_pickle_gives_the_released_values(name):
    for value, expected in zip(catalogue.values(loaded(name)), STORED[name][1], strict=True):
        assert np.shape(value) == expected.shape
        assert_allclose(value, expected, rtol=1e-4, atol=1e-4)


def test_functions_and_classes_that_were_pickled_by_name():
    for name, stored in NAMES.items():
        assert pickle.loads(stored) is operator.attrgetter(name.removeprefix("forno."))(forno), name


def test_a_released_python_float_is_weak():
    nodes = toposort([loaded("expressions: elementwise")])
    (tenth,) = [node for node in nodes if getattr(node, "exact", None) == 0.1]
    assert tenth.weak


def held(samples):
    """The names of the attributes of each of forno's classes in a pickle of the samples."""
    found = defaultdict(set)

    class Recorder(pickle.Pickler):
        def reducer_override(self, value):
            is_ours = any(kind.__module__.startswith("forno.") for kind in type(value).__mro__)
            if isinstance(value, pickling.Versioned | T.TensorVariable):
                found[type(value)] |= vars(value).keys()
            elif is_ours and type(value).__reduce__ is object.__reduce__:
                # Any other class would have no migrations. A change to a tuple's fields, or to a type's, fails to load.
                assert isinstance(value, tuple | T.TensorType), f"{type(value)} must derive from Versioned"
            return NotImplemented

    Recorder(io.BytesIO()).dump(samples)
    return found


def unmigrated(old, new):
    """The attributes that only old objects have, or only new ones, and that have no default in their class."""
    changes = [(kind, name) for kind in old.keys() & new.keys() for name in old[kind] ^ new[kind]]
    return sorted(f"{kind.__name__}.{name}" for kind, name in changes if not hasattr(kind, name))


@pytest.mark.slow
@pytest.mark.parametrize("group", catalogue.GROUPS)
def test_released_objects_have_the_attributes_of_new_ones(group):
    old = [loaded(name) for name in STORED if name.startswith(f"{group.__name__}:")]
    assert unmigrated(held(old), held(group())) == [], "add a migration to api/old_pickles.py"


def test_a_renamed_attribute_is_found_until_it_has_a_migration(monkeypatch):
    def rename(layer):
        layer.width = vars(layer).pop("num_units")

    rename(new := catalogue.all_layers()["DenseLayer"])
    assert unmigrated(held(loaded("all_layers: DenseLayer")), held(new)) == ["DenseLayer.num_units", "DenseLayer.width"]
    monkeypatch.setitem(pickling.MIGRATIONS[1], layers.DenseLayer, rename)
    assert unmigrated(held(loaded("all_layers: DenseLayer")), held(new)) == []


def test_the_catalogue_has_every_public_layer_and_every_primitive():
    kinds = held([loaded(name) for name in STORED]).keys() | held(catalogue.expressions()).keys()
    public = [each for each in vars(layers).values() if isinstance(each, type)]
    primitives = [
        each for each in vars(forno.dsl.primitives).values() if isinstance(each, type) and issubclass(each, Op)
    ]
    assert [each for each in public + primitives if not any(issubclass(kind, each) for kind in kinds)] == []


class OwnState(layers.DenseLayer):
    def __getstate__(self):
        return vars(self) | {"cache": None}

    def __setstate__(self, state):
        super().__setstate__(state)
        self.cache = {}


class Slotted(layers.DenseLayer):
    __slots__ = ("note",)


ROOTS = {
    "input": T.vector,
    "expression": lambda: T.vector() * 2.5,
    "shared variable": lambda: forno.shared(1.0),
    "op": lambda: Elementwise("exp"),
    "layer": lambda: layers.DenseLayer((None, 2), 2),
    "layer with its own state": lambda: OwnState((None, 2), 2),
    "layer with slots": lambda: Slotted((None, 2), 2),
    "initialiser": forno.init.HeNormal,
    "nonlinearity": forno.nonlinearities.SELU,
    "streams": forno.random.RandomStreams,
    "function": lambda: forno.function([x := T.vector()], x * 2.5),
    "history": lambda: loaded("functions: History"),
    "estimator": estimators.MLPClassifier,
    "fitted estimator": lambda: loaded("estimators: MLPClassifier"),
    "vectoriser": lambda: estimators.text.PooledVectorizer(2),
}


def through_joblib(value):
    joblib.dump(value, stream := io.BytesIO())
    return joblib.load(io.BytesIO(stream.getvalue()))


def through(dumps):
    return lambda value: pickle.loads(dumps(value))


COPIERS = [
    through(pickle.dumps), through(functools.partial(pickle.dumps, protocol=0)), through(cloudpickle.dumps),
    through_joblib, copy.deepcopy,
]  # fmt: skip


@pytest.mark.parametrize("root", ROOTS)
def test_a_newer_format_is_refused_before_any_class_is_looked_up(root, monkeypatch):
    value = ROOTS[root]()
    monkeypatch.setattr(pickling, "FORMAT", pickling._Format(pickling.FORMAT + 1))
    stored = pickle.dumps({"model": value}, protocol=2)
    monkeypatch.undo()
    # As if the newer release had renamed every module but the one that defines the format.
    names = {name for opcode, name, _ in pickletools.genops(stored) if opcode.name == "GLOBAL"}
    for module in {name.split()[0] for name in names} - {pickling.__name__}:
        stored = stored.replace(f"c{module}\n".encode(), b"cforno.renamed\n")
    with pytest.raises(pickle.UnpicklingError, match=r"newer forno, in format \d+.* Upgrade forno"):
        pickle.loads(stored)


@pytest.mark.parametrize("root", ROOTS)
def test_migrations_run_once_for_each_older_format(root, monkeypatch):
    value, calls, format = ROOTS[root](), [], int(pickling.FORMAT)
    for step in range(1, format + 2):
        monkeypatch.setitem(pickling.MIGRATIONS, step, {object: lambda each, step=step: calls.append((each, step))})
    for copier in COPIERS:
        assert held(copier(value)).keys() == held(value).keys()
        assert not any(pickling._PENDING in names for names in held(copier(value)).values())
    assert calls == []
    stored = pickle.dumps(value)
    monkeypatch.setattr(pickling, "FORMAT", pickling._Format(format + 2))
    twin = pickle.loads(stored)
    migrated = twin.definition if root == "function" else twin
    assert [step for each, step in calls if each is migrated] == [format, format + 1]


def test_a_subclass_keeps_its_own_state():
    own, slotted = OwnState((None, 2), 2), Slotted((None, 2), 2)
    slotted.note = "kept"
    assert copy.deepcopy(own).cache == {}
    assert pickle.loads(pickle.dumps(slotted)).note == "kept"
