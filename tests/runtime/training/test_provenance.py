"""A checkpoint resumes only the run that wrote it."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import forno
import forno.tensor as T
from forno.fingerprint import fingerprint
from tests.support import ROOT
from tests.support.learner import X, Y, bits, fit, learner, stop

EDITED = X.copy()
EDITED[53, 2] += 1


def run(path, rows=X, how="arrays", link=T.tanh, decay=0.5, rate=0.1, warmth=1.0, scale=1, held_out=X, **options):
    """An unseeded script, with each kind of hyperparameter. Returns its history and its weights."""
    x, i, factor = forno.sparse.csr_matrix("x") if how == "sparse" else T.matrix("x"), T.lscalar("i"), T.scalar("scale")
    w = forno.shared(np.random.default_rng().normal(size=7).astype("float32"), "w")
    rate, warmth = forno.shared(rate, "rate"), forno.shared(warmth, "warmth")
    loss = T.sqr(link(T.dot(x, w)) - 1).mean()
    updates = {w: w - rate * warmth * factor * forno.grad(loss, w), warmth: warmth * decay}
    stored, data = forno.shared(rows, "rows"), [rows]
    givens = {x: stored[10 * i : 10 * i + 10]} if how == "givens" else {}
    train = forno.function([i if givens else x, factor], loss, updates=updates, givens=givens)
    if how == "mapped":
        np.save(path.with_suffix(".npy"), np.asfortranarray(rows, "float64"))
        data = [np.load(path.with_suffix(".npy"), mmap_mode="r")]
    elif how == "batches":
        data, options["batches"] = [], lambda epoch: np.array_split(rows if epoch else X, 5)
    data = {"sparse": [scipy.sparse.csr_matrix(rows)], "givens": [np.arange(11)]}.get(how, data)
    options = {"epochs": 2, "validation": (forno.function([x], loss), held_out), "progress": False} | options
    before = w.get_value()
    try:
        return train.fit(*data, scale=scale, checkpoint=path, **options), w.get_value().tolist()
    except ValueError:
        assert (w.get_value() == before).all()
        raise
    finally:
        assert (stored.get_value() == rows).all()


def refused(path, message, **changes):
    content = path.read_bytes()
    with pytest.raises(ValueError, match=f"another run: {message}.*To start afresh.*load_weights"):
        run(path, **changes)
    assert path.read_bytes() == content


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("arrays", "the training data for 'x' differs"),
        ("mapped", "the training data for 'x' differs"),
        ("sparse", "the training data for 'x' differs"),
        ("givens", "the variable 'rows' had other values"),
        ("batches", "the training batches of epoch 2 differ"),
    ],
)
def test_one_changed_number_is_found_however_the_data_arrives(tmp_path, capsys, how, message):
    path = tmp_path / "run"
    first = run(path, how=how)
    for epochs in (2, 3):
        refused(path, message, rows=EDITED, how=how, epochs=epochs)
    assert not capsys.readouterr().err
    assert run(path, how=how) == first
    assert run(path, how=how, epochs=3)[0][:2] == first[0]
    resuming = f"fit resumes from {path}, after epoch 2."
    assert capsys.readouterr().err == f"{resuming} That run is finished, so nothing is left to train.\n{resuming}\n"


def test_what_differs_is_named(tmp_path):
    run(path := tmp_path / "run")
    refused(path, "the training function's graph differs", link=T.sin)
    refused(path, r"the training function's constants differ \(0.5 then, 0.25 now\)", decay=0.25)
    refused(path, "the variable 'rate' started at 0.1, but is 0.2 now", rate=0.2)
    refused(path, "the variable 'warmth' started at 1.0, but is 2.0 now", warmth=2.0)
    refused(path, "the training data for 'scale' differs", scale=2)
    refused(path, "the validation data for 'x' differs", held_out=EDITED)
    refused(path, "only one of the two has a schedule for 'rate'", schedule={"rate": [0.1]})
    assert run(path, how="mapped") == run(path)


def test_validation_batches_count_too(tmp_path):
    first = run(path := tmp_path / "run", held_out=lambda epoch: [X])
    refused(path, "the validation batches of epoch 1 differ", held_out=lambda epoch: [EDITED])
    assert run(path, held_out=lambda epoch: [X]) == first


def test_a_longer_run_may_stretch_its_schedule(tmp_path):
    run(path := tmp_path / "run", schedule={"rate": [0.1, 0.01]})
    refused(path, "the schedule of 'rate' gave 0.1 in epoch 1, but gives 0.2", schedule={"rate": [0.2]}, epochs=3)
    refused(path, "the schedule of 'rate' gave 0.01 in epoch 2", schedule={"rate": [0.1, 0.05]})
    assert len(run(path, schedule={"rate": [0.1, 0.05, 0.01]}, epochs=3)[0]) == 3


def test_a_rate_that_a_callback_set_is_resumed(tmp_path):
    def halving(model, epochs, **options):
        return fit(
            model, X, Y, epochs=epochs, on_epoch=lambda _: model.rate.set_value(model.rate.get_value() / 2), **options
        )

    alone, first, second, path = learner(), learner(), learner(seed=1), tmp_path / "run"
    for model, epochs in ((first, 1), (first, 2), (second, 4)):
        history = halving(model, epochs, checkpoint=path)
    assert (history, bits(second)) == (halving(alone, 4), bits(alone))


def test_a_model_that_has_moved_on_since_the_file_goes_back_to_it(tmp_path):
    model, alone = learner(), learner()
    fit(model, X, Y, checkpoint=tmp_path / "run", on_epoch=stop)
    model.train(X, Y)
    assert (fit(model, X, Y, checkpoint=tmp_path / "run"), bits(model)) == (fit(alone, X, Y), bits(alone))


def test_format_1_resumes_but_leaves_other_variables_alone(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    fit(learner(), X, Y, epochs=2, checkpoint=(path := tmp_path / "run"))
    content = path.read_bytes()
    notes = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    saved = json.loads(notes["forno_checkpoint"]) | {"format": 1}
    del saved["provenance"]
    safetensors.save_file(safetensors.load(content), path, notes | {"forno_checkpoint": json.dumps(saved)})
    faster, resumed, alone = learner(), learner(seed=1), learner()
    faster.rate.set_value(1)
    with pytest.raises(ValueError, match="the variable 'rate' had other values"):
        fit(faster, X, Y, checkpoint=path)
    assert (fit(resumed, X, Y, checkpoint=path), bits(resumed)) == (fit(alone, X, Y), bits(alone))


def recurrent_function():
    x = T.tensor3("x")
    net = forno.layers.LSTMLayer(
        forno.layers.DropoutLayer(forno.layers.InputLayer((None, 3, 2), x)), 4, grad_clipping=5
    )
    loss = forno.layers.get_output(net).mean()
    return forno.function([x], loss, updates=forno.updates.adam(loss, forno.layers.get_all_params(net, trainable=True)))


def test_a_fingerprint_is_the_same_in_another_process_and_after_pickling():
    function = recurrent_function()
    found = fingerprint(function.computation)[0]
    assert fingerprint(pickle.loads(pickle.dumps(function)).computation)[0] == found
    script = (
        "from tests.runtime.training.test_provenance import *; print(fingerprint(recurrent_function().computation)[0])"
    )
    other = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert other.stdout == f"{found}\n", other.stderr


def test_fingerprints_stay_as_users_have_stored_them():
    """If this fails because an op was renamed, give the op its old `label`."""
    x, y, w = T.matrix("x"), T.ivector("y"), forno.shared(np.ones((7, 3), "float32"))
    scores = T.nnet.softmax(T.concatenate([T.tanh(T.dot(x, w)), x[:, :2]], 1))
    found = fingerprint(forno.function([x, y], scores[T.arange(y.shape[0]), y].sum()).computation)[0]
    assert found["graph"] == "18c917c6417df7ab"
