"""Unnamed layers of one shape get their own weights from a file, or the file is refused."""

import copy
import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import save_file

import forno
import forno.tensor as T
from forno import layers, updates
from forno.weight_names import identify, named_variables
from tests.support.packages import BEST, imported, loader_in_c

pytestmark = pytest.mark.cpu


def twins(first="mean", backwards=False, dropout=0, depth=1):
    """A trunk with two heads of one shape, of which `first` is created first."""
    x, y = T.matrix("x"), T.matrix("y")
    trunk = layers.InputLayer((None, 4), x)
    for _ in range(depth):
        trunk = layers.DenseLayer(trunk, 4)
    sources = {"mean": layers.DropoutLayer(trunk, dropout), "spread": trunk}
    heads = {name: layers.DenseLayer(sources[name], 1) for name in sorted(sources, key=lambda name: name != first)}
    both = [heads["mean"], heads["spread"]]
    mean, spread = layers.get_output(both)
    loss, params = (spread + (y - mean) ** 2 * T.exp(-spread)).mean(), layers.get_all_params(both)
    train = forno.function([x, y], loss, updates=updates.momentum(loss, params[:: -1 if backwards else 1], 0.01))
    mean, spread = layers.get_output(both, deterministic=True)
    new = dict(train.computation.updates)
    states = [next(state for state in new if new[state] is new[each].inputs[1]) for each in params]
    outputs = {"predict": [mean, spread], "reversed": [spread, mean], "mean": mean, "spread": spread}
    functions = {name: forno.function([x], each) for name, each in outputs.items()}
    return SimpleNamespace(functions={"train": train} | functions, variables=params + states, heads=heads)


def numbered(model):
    for number, variable in enumerate(model.variables, 1):
        variable.set_value(np.full_like(variable.get_value(), number))
    return model


def pick(model, names):
    return [model.functions[name] for name in names.split()]


def assert_loaded(model, functions):
    used = {variable.storage for function in functions for variable in function.get_shared()}
    pairs = [(x.get_value().flat[0], number) for number, x in enumerate(model.variables, 1) if x.storage in used]
    assert [got for got, _ in pairs] == [number for _, number in pairs]


def saved(path, names, **options):
    forno.save_weights(pick(numbered(twins(**options)), names), path)
    return path


def test_names_do_not_depend_on_the_functions_or_their_order():
    model = twins()
    for functions in itertools.permutations(pick(model, "train predict reversed"), 2):
        for some in functions, functions[:1]:
            named = named_variables(some)
            assert (named["W.2of3"], named["W.3of3"]) == (model.heads["mean"].W, model.heads["spread"].W)


# What was saved, how that script differed, and what loads it.
FITTING = [
    ("train", {}, "train predict"),
    ("train", {}, "predict"),
    ("train", {"dropout": 0.5}, "predict"),
    ("train", {"backwards": True}, "predict train"),
    ("train predict", {}, "reversed train"),
    ("train predict", {}, "predict"),
    ("predict", {}, "spread mean"),
    ("train spread", {}, "spread"),
    ("mean spread", {}, "spread"),
    ("spread mean", {}, "mean"),
]
REFUSED = [
    ("train predict", {"first": "spread"}, "train predict", "may belong to another variable"),
    ("train", {"first": "spread"}, "train", "may belong to another variable"),
    ("predict", {"first": "spread"}, "predict", "may belong to another variable"),
    ("train", {}, "spread", "has another number of those"),
    ("train mean", {}, "spread", "has another number of those"),
    ("predict", {"depth": 2}, "predict", "has another number of those"),
    ("mean", {}, "predict", "has no value for"),
]


@pytest.mark.parametrize(("writers", "options", "readers"), FITTING)
def test_each_variable_gets_its_own_value(writers, options, readers, tmp_path):
    model = twins()
    forno.load_weights(pick(model, readers), saved(tmp_path / "file", writers, **options))
    assert_loaded(model, pick(model, readers))


@pytest.mark.parametrize(("writers", "options", "readers", "message"), REFUSED)
def test_a_file_that_could_trade_values_changes_nothing(writers, options, readers, message, tmp_path):
    model = twins()
    before = [each.get_value().tolist() for each in model.variables]
    with pytest.raises(ValueError, match=message):
        forno.load_weights(pick(model, readers), saved(tmp_path / "file", writers, **options))
    assert [each.get_value().tolist() for each in model.variables] == before


def without_records(path, writers, metadata):
    """A file with the names of format 1, or with today's if its metadata says format 2."""
    variables, identities = identify(pick(numbered(twins()), writers))
    current = metadata == {"forno_format": "2"}
    values = {name if current else identities[name].by_position: x.get_value() for name, x in variables.items()}
    save_file(values, path, metadata)
    return path


CHECKPOINT = {"forno_format": "1", "forno_checkpoint": "{}"}
UNRECORDED = [
    ("train", {"forno_format": "1"}, "train", None),
    ("train predict", {"forno_format": "1"}, "train predict", None),
    ("train", {"forno_format": "2"}, "train predict", None),
    ("train", CHECKPOINT, "train", None),
    ("train", CHECKPOINT, "train predict", "into the function that wrote it"),
    ("predict", None, "predict", None),
    ("train", None, "train", "Set forno_format in its metadata"),
]


@pytest.mark.parametrize(("writers", "metadata", "readers", "message"), UNRECORDED)
def test_a_file_with_no_records_keeps_its_meaning(writers, metadata, readers, message, tmp_path):
    model, path = twins(), without_records(tmp_path / "file", writers, metadata)
    if message:
        with pytest.raises(ValueError, match=message):
            forno.load_weights(pick(model, readers), path)
    else:
        forno.load_weights(pick(model, readers), path)
        assert_loaded(model, pick(model, readers))


@pytest.mark.slow
@pytest.mark.parametrize("readers", ["train predict", "predict", "spread"])
def test_a_package_and_its_c_library_decide_as_forno_does(readers, tmp_path):
    functions = dict(zip(readers.split(), pick(twins(), readers), strict=True))
    folder = forno.compile(functions, tmp_path / "twins", only=[readers.split()[-1]], target=BEST)
    paths = [saved(tmp_path / f"new{n}", case[0], **case[1]) for n, case in enumerate(FITTING + REFUSED)]
    paths += [without_records(tmp_path / f"old{n}", *case[:2]) for n, case in enumerate(UNRECORDED)]
    package, outcomes = imported(folder), set()
    wanted = identify(functions.values()).only({each.storage for each in [*functions.values()][-1].get_shared()})
    for path, by_c in zip(paths, loader_in_c(folder)(*paths), strict=True):
        try:
            expected = wanted.values_from(path)
        except ValueError as error:
            with pytest.raises(ValueError, match=path.name) as caught:
                package.load_weights(path)
            assert str(caught.value) == str(error) == by_c
        else:
            package.load_weights(path)
            np.testing.assert_equal([package.get_weights(), by_c], [expected, expected])
        outcomes.add(type(by_c))
    assert outcomes == {str, dict}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_keep_their_order_and_follow_their_originals(duplicate, tmp_path):
    original = numbered(twins())
    functions = duplicate(duplicate(pick(original, "reversed train")))
    forno.save_weights(functions, tmp_path / "file")
    forno.load_weights(pick(model := twins(), "train"), tmp_path / "file")
    assert_loaded(model, pick(model, "train"))
    named = named_variables([functions[0], original.functions["predict"]])
    assert [named[f"W.{number}of6"].get_value().flat[0] for number in range(1, 7)] == [1, 3, 5, 1, 3, 5]
    assert named["W.2of6"] is original.heads["mean"].W


def test_a_variable_that_is_swapped_in_takes_the_place_of_the_other(tmp_path):
    source = numbered(twins())
    old = source.heads["mean"].W
    new = forno.shared(old.get_value(), "W", broadcastable=old.broadcastable)
    swapped = pickle.loads(pickle.dumps(source.functions["predict"].copy(swap={old: new})))
    forno.save_weights(swapped, tmp_path / "file")
    forno.load_weights(pick(model := twins(), "predict"), tmp_path / "file")
    assert_loaded(model, pick(model, "predict"))


def test_layers_of_different_shapes_and_random_streams_may_be_created_in_any_order(tmp_path):
    def made(order):
        x, streams = T.matrix("x"), forno.random.RandomStreams(order[0])
        heads = {size: layers.DenseLayer(layers.InputLayer((None, 3), x), size) for size in order}
        noisy = {size: layers.get_output(heads[size]) * streams.uniform((size,)) for size in order}
        return forno.function([x], noisy[2].sum() - noisy[5].sum())

    writer, reader = made([2, 5]), made([5, 2])
    forno.save_weights(writer, tmp_path / "file")
    forno.load_weights(reader, tmp_path / "file")
    np.testing.assert_equal(*([each.get_value() for each in f.get_shared()] for f in (writer, reader)))


def test_an_encoder_loads_from_a_file_of_the_whole_autoencoder(tmp_path):
    def made():
        x = T.matrix("x")
        code = layers.DenseLayer(layers.DenseLayer(layers.InputLayer((None, 6), x), 4), 2)
        loss = ((layers.get_output(layers.DenseLayer(layers.DenseLayer(code, 4), 6)) - x) ** 2).mean()
        return forno.function([x], loss), forno.function([x], layers.get_output(code))

    (whole, writer), (_, reader) = made(), made()
    for number, variable in enumerate(whole.get_shared()):
        variable.set_value(variable.get_value() + number)
    forno.save_weights(whole, tmp_path / "file")
    forno.load_weights(reader, tmp_path / "file")
    np.testing.assert_equal(*([each.get_value() for each in f.get_shared()] for f in (writer, reader)))
