"""Checkpoints."""

import importlib
import os
import signal
import time

import numpy as np
import pytest

import forno
from forno import training
from forno.codegen.target import host_families
from tests.support.learner import X, Y, bits, fit, learner
from tests.support.marks import needs_posix


def long_run(model, path, **options):
    """With no seed of its own, so the order of the rows must come from the checkpoint too."""
    forno.seed(5 if not path.exists() else 6)
    stopping = {"validation": (model.evaluate, X, np.roll(Y, 1)), "early_stopping": "loss", "patience": 6}
    settings = {"schedule": {model.rate: training.cosine_decay(0.02, 30)}, "epochs": 30, "seed": None}
    return fit(model, X, Y, checkpoint=path, **settings | stopping | options)


def after(count):
    def on_batch(report):
        if 6 * (report.epoch - 1) + report.batch == count:
            raise StopIteration

    return on_batch


@pytest.mark.parametrize("count", [1, 6, 22])
def test_a_stopped_run_goes_on_to_the_same_bits(tmp_path, count):
    alone, resumed = learner(), learner(seed=1)
    expected = long_run(alone, tmp_path / "alone")
    long_run(learner(), tmp_path / "run", on_batch=after(count))
    for _ in range(2):  # the second finds the run finished
        history = long_run(resumed, tmp_path / "run")
        assert (history, history.best_epoch, bits(resumed)) == (expected, expected.best_epoch, bits(alone))
    assert 4 < len(expected) < 30


@pytest.mark.cpu
@needs_posix
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(tmp_path):
    alone, path = learner(), tmp_path / "run"
    expected = long_run(alone, tmp_path / "alone")
    kills = 0
    for pause in np.random.default_rng(0).uniform(0, 0.004, 12):
        model, (reader, writer) = learner(), os.pipe()
        if not (child := os.fork()):
            try:
                long_run(model, path, checkpoint_every=1, on_batch=lambda _, writer=writer: os.write(writer, b"."))
            finally:
                os._exit(0)
        os.close(writer)
        with open(reader, "rb", buffering=0) as steps:
            steps.read(1), steps.read(1)
            time.sleep(pause)
            os.kill(child, signal.SIGKILL)
            kills += os.WIFSIGNALED(os.waitpid(child, 0)[1])
    resumed = learner(seed=1)
    assert (long_run(resumed, path, checkpoint_every=4), bits(resumed)) == (expected, bits(alone))
    assert kills
    assert sorted(each.name for each in tmp_path.iterdir()) == ["alone", "run"]


def test_a_stream_resumes_at_its_batch(tmp_path):
    def batches(epoch):
        return ((X[rows], Y[rows]) for rows in np.random.default_rng(epoch).integers(0, 110, (6, 20)))

    alone, resumed = learner(), learner(seed=1)
    fit(learner(), batches=batches, checkpoint=tmp_path / "run", on_batch=after(8))
    assert fit(resumed, batches=batches, checkpoint=tmp_path / "run") == fit(alone, batches=batches)
    assert bits(resumed) == bits(alone)


def test_non_finite_state_never_replaces_a_checkpoint(tmp_path):
    model, path = learner(), tmp_path / "run"
    fit(model, X, Y, checkpoint=path)
    before = path.read_bytes()

    def spoil(report):
        model.net.b.set_value([0, np.nan, 0])

    with pytest.raises(FloatingPointError, match=r"'out\.b' held NaN"):
        fit(model, X, Y, epochs=5, checkpoint=path, checkpoint_every=1, on_batch=spoil)
    assert path.read_bytes() == before
    assert np.isfinite(model.net.b.get_value()).all()


def edited(content, old, new):
    """With no checksum, which would be the first to object."""
    return content.replace(old, new).replace(b"forno_checksum", b"other_checksum")


@pytest.mark.parametrize(
    ("damage", "model", "options", "message"),
    [
        (lambda content: content[:-1], {}, {}, "cut short"),
        (lambda content: b"", {}, {}, "cut short"),
        (lambda content: b"epoch,loss\n1,0.5\n", {}, {}, "not a safetensors file"),
        (lambda content: edited(content, b"forno_checkpoint", b"other_checkpoint"), {}, {}, "is no checkpoint"),
        (lambda content: edited(content, b'format\\": 2', b'format\\": 3'), {}, {}, "of format 3"),
        (lambda content: edited(content, b"figures", b"fissure"), {}, {}, "damaged checkpoint"),
        (bytes, {"width": 17}, {}, r"shape \(7, 17\)"),
        (bytes, {"plain": True}, {}, "another function"),
        (bytes, {}, {"batch_size": 10}, "batch_size=20, but this one has 10"),
        (bytes, {}, {"seed": 1}, "seed=0, but this one has 1"),
    ],
)
def test_a_file_that_does_not_fit_is_refused_by_name(tmp_path, damage, model, options, message):
    path, model = tmp_path / "old.safetensors", learner(seed=1, **model)
    fit(learner(), X, Y, epochs=1, checkpoint=path)
    path.write_bytes(content := damage(path.read_bytes()))
    before = bits(model)
    with pytest.raises(ValueError, match=message) as caught:
        fit(model, X, Y, checkpoint=path, **options)
    assert "old.safetensors" in str(caught.value)
    assert (bits(model), path.read_bytes()) == (before, content)


def test_a_checkpoint_stays_where_it_was_named(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    fit(learner(), X, Y, checkpoint="é [run]", on_epoch=lambda _: os.chdir(tmp_path / "elsewhere"))
    assert [each.relative_to(tmp_path).as_posix() for each in sorted(tmp_path.rglob("*"))] == ["elsewhere", "é [run]"]


def test_a_missing_folder_is_found_before_training(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent is missing"):
        fit(learner(), X, Y, checkpoint=tmp_path / "absent" / "run", on_batch=pytest.fail)
    with pytest.raises(IsADirectoryError, match="names a folder"):
        fit(learner(), X, Y, checkpoint=f"{tmp_path}/absent/", on_batch=pytest.fail)


@pytest.mark.slow
def test_a_checkpoint_is_a_weight_file_and_a_package_goes_on_from_it(tmp_path, monkeypatch):
    model, loaded, path = learner(plain=True), learner(seed=1, plain=True), tmp_path / "run"
    fit(model, X, Y, epochs=2, checkpoint=path, schedule={model.rate: [0.02]})
    forno.load_weights(loaded.train, path)
    assert bits(loaded) == bits(model)
    assert pytest.importorskip("safetensors.numpy").load_file(path)["out.W"].shape == (16, 3)

    forno.compile({"train": loaded.train}, tmp_path / "resumer", target=host_families()[0], quiet=True)
    monkeypatch.syspath_prepend(tmp_path)
    options = {"epochs": 4, "schedule": {"rate": [0.02, 0.02, 0.01]}}
    history = fit(importlib.import_module("resumer"), X, Y, checkpoint=path, **options)
    assert history.curves["loss"] == pytest.approx(fit(learner(plain=True), X, Y, **options).curves["loss"], rel=1e-4)
