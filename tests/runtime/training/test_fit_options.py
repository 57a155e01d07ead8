"""What `fit` does beside stepping."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import forno
import forno.tensor as T
from forno import training
from forno.runtime.values.storage import VariableStorage
from tests.support.learner import X, Y, bits, fit, learner, stop

NOISE = np.roll(Y, 1)  # labels on which training soon makes things worse


def test_validation_weighs_every_row_and_changes_nothing():
    model, alone = learner(), learner()
    history = fit(model, X, Y, validation=(model.evaluate, X[:47], Y[:47]))
    assert (history, bits(model)) == (fit(alone, X, Y), bits(alone))
    expected = {name: values.mean() for name, values in model.evaluate(X[:47], Y[:47]).items()}
    assert history.validation[-1] == pytest.approx(expected)
    assert list(history.curves) == ["loss", "validation loss", "validation accuracy"]


@pytest.mark.parametrize(("name", "labels", "pick"), [("loss", NOISE, np.argmin), ("accuracy", Y, np.argmax)])
def test_early_stopping_goes_back_to_the_best_epoch(name, labels, pick):
    model, states = learner(), []
    options = {"early_stopping": name, "patience": 3, "epochs": None}
    validation = (model.evaluate, X, labels)
    history = fit(model, X, Y, validation=validation, on_epoch=lambda _: states.append(bits(model)), **options)
    assert history.best_epoch == 1 + pick(history.curves[f"validation {name}"]) == len(history) - 3
    assert bits(model) == states[history.best_epoch - 1]


def test_early_stopping_takes_its_direction_from_a_plain_name_and_never_guesses():
    x, step = T.vector("x"), forno.shared(0.0)

    def best_epoch(name, **options):
        rising = forno.function([x], {name: step + x.sum()}, updates={step: step + 1})
        return rising.fit([0], epochs=3, early_stopping=name, progress=False, **options).best_epoch

    for name in ("val_acc", "top-5 accuracy", "roc_auc_score", "F1", "recall@10"):
        assert (best_epoch(name), best_epoch(name, maximize=False)) == (3, 1)
    for name in ("loss", "error rate", "mean_squared_error", "cross-entropy"):
        assert (best_epoch(name), best_epoch(name, maximize=True)) == (1, 3)
    for name in ("output", "score", "neg_log_loss", "-loss", "1-accuracy", "1 - auc", "accuracy_drop", "f1 loss"):
        with pytest.raises(ValueError, match=r"should rise or fall\. Pass maximize=True"):
            best_epoch(name)
    with pytest.raises(TypeError, match="maximize must be True, False or None, not 'min'"):
        best_epoch("loss", maximize="min")


def test_with_no_validation_it_watches_the_training_function():
    history = fit(learner(), X, Y, early_stopping="loss", patience=2, min_delta=10, epochs=9)
    assert (len(history), history.best_epoch) == (3, 1)


def test_schedules_set_variables_and_inputs_with_no_compile():
    x, first, second = T.vector("x"), T.scalar("first"), forno.shared(0.0, "second")
    f = forno.function([x, first], [first + x.sum(), second])
    for key in (second, "second"):
        schedule = {"first": [1, 2], key: training.step_decay(8, 0.5, every=2)}
        assert f.fit(np.zeros(40), epochs=4, schedule=schedule, progress=False) == [[1, 8], [2, 8], [2, 4], [2, 4]]
    assert f.compile_count == 1


def test_a_schedule_is_read_by_position_and_never_rounded():
    x, steps, first = T.vector("x"), T.iscalar("steps"), forno.shared(0.0, "first")
    outputs = [steps + x.sum(), first + 0]
    outputs[0].name = outputs[1].name = "value"
    f, series = forno.function([x, steps], outputs), pd.Series([1, 2], index=[1, 0])
    history = f.fit([0], epochs=2, schedule={"steps": series}, progress=False)
    assert history.curves == {"value": [1, 2], "value (2)": [0, 0]}
    with pytest.raises(ValueError, match=r"gave 0\.5 for epoch 0, not a finite number that int32 holds"):
        f.fit([0], schedule={first: [7], "steps": [0.5]})
    with pytest.raises(TypeError, match="both a value and a schedule for 'steps'"):
        f.fit([0], steps=1, schedule={"steps": [2]})
    assert first.get_value() == 0


def test_the_cosine_schedule():
    rates = list(map(training.cosine_decay(3, 6, end=1, warm_up=2), range(8)))
    assert rates == pytest.approx([1, 2, 3, 2 + 0.5**0.5, 2, 2 - 0.5**0.5, 1, 1])


def test_callbacks_see_each_batch_and_epoch_and_change_no_bit():
    model, alone, batches, epochs = learner(), learner(), [], []
    history = fit(model, X, Y, epochs=2, on_batch=batches.append, on_epoch=epochs.append)
    assert (history, bits(model)) == (fit(alone, X, Y, epochs=2), bits(alone))
    assert [report[:2] for report in batches] == [(epoch, batch) for epoch in (1, 2) for batch in range(1, 7)]
    losses = [report.outputs["loss"] for report in batches[6:]]
    assert epochs[1].outputs == history[1] == {"loss": pytest.approx(np.average(losses, weights=[2] * 5 + [1]))}
    assert len(fit(model, X, Y, epochs=None, on_epoch=stop)) == 1
    assert fit(model, X, Y, on_batch=stop) == []


def test_a_history_plots_itself():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    model = learner()
    history = fit(model, X, Y, validation=(model.evaluate, X, Y), early_stopping="loss")
    *curves, best = history.plot().lines
    pyplot.close()
    assert {line.get_label(): list(line.get_ydata()) for line in curves} == history.curves
    assert best.get_xdata()[0] == history.best_epoch


@pytest.mark.cpu
@pytest.mark.parametrize(("dtype", "order"), [("float32", "C"), ("float64", "C"), ("float32", "F")])
def test_a_memory_map_is_never_read_whole(tmp_path, dtype, order):
    np.save(tmp_path / "x.npy", np.asarray(np.arange(2000.0)[:, None] + np.zeros(1000), dtype, order))
    rows, x, total = np.load(tmp_path / "x.npy", mmap_mode="r"), T.matrix("x"), forno.shared(0.0)
    f = forno.function([x], total, updates={total: total / 2 + x.mean()})
    expected = f.fit(np.array(rows), epochs=1, seed=0, progress=False)
    total.zero()
    tracemalloc.start()
    history = f.fit(rows, epochs=1, seed=0, progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert history == expected
    assert peak < rows.nbytes / 10


def test_batches_may_come_from_a_list_a_generator_or_a_function():
    listed = [(X[start : start + 20], Y[start : start + 20]) for start in range(0, 110, 20)]
    reference = learner()
    expected = fit(reference, X, Y, shuffle=False, epochs=1, validation=(reference.evaluate, X, Y))
    for batches in (listed, ({"y": y, "x": x} for x, y in listed), lambda epoch: iter(listed)):
        model = learner()
        history = fit(model, batches=batches, epochs=1, validation=(model.evaluate, lambda epoch: listed))
        assert (history, bits(model)) == (expected, bits(reference))
        assert history.validation[0] == pytest.approx(expected.validation[0])


def test_divergence_undoes_its_epoch():
    model, states = learner(), []
    with pytest.raises(FloatingPointError, match=r"loss turned \w+ in batch \d of epoch 3"):
        fit(model, X, Y, schedule={"rate": [0.01, 0.01, 3e38]}, on_epoch=lambda _: states.append(bits(model)))
    model.rate.set_value(0.01)
    assert bits(model) == states[1]
    assert np.isfinite(fit(model, X, Y)[-1]["loss"])


def test_a_weight_that_overflows_is_found_though_the_loss_is_finite():
    x, w, floor = T.vector("x"), forno.shared(np.ones(3, "float32"), "w"), forno.shared([-np.inf, 0.0])
    f = forno.function([x], x.sum(), updates={w: w * x.sum(), floor: floor + 1})
    with pytest.raises(FloatingPointError, match="variable 'w' held NaN or infinity after batch 1 of epoch 4"):
        f.fit([2.0**40], progress=False)
    assert (w.get_value().tolist(), floor.get_value().tolist()) == ([2.0**120] * 3, [-np.inf, 3])
    assert len(f.fit([2.0**40], guard=False, progress=False)) == 10


def test_ctrl_c_during_the_way_back_leaves_no_mixture(monkeypatch):
    model, states, adopt = learner(), [], VariableStorage.adopt

    def interrupt(*arguments, **options):
        monkeypatch.setattr(VariableStorage, "adopt", adopt)
        adopt(*arguments, **options)
        raise KeyboardInterrupt

    def on_epoch(report):
        states.append(bits(model))
        monkeypatch.setattr(VariableStorage, "adopt", interrupt)

    with pytest.raises(KeyboardInterrupt):
        fit(model, X, Y, early_stopping="loss", min_delta=10, on_epoch=on_epoch)
    assert bits(model) == states[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda model: {"validation": (model.train, X, Y)}, "validation function has updates"),
        (lambda model: {"validation": (X, Y)}, "validation must be a function and its data"),
        (lambda model: {"validation": X}, "validation must be a function and its data"),
        (lambda model: {"validation": (model.evaluate, X, Y[1:])}, "'x' has 110, 'y' has 109"),
        (lambda model: {"validation": (model.evaluate, X[:, 1:], Y)}, "sizes, 6 and"),
        (lambda model: {"validation": (model.evaluate, X, Y), "early_stopping": "los"}, "'loss', 'accuracy'"),
        (lambda model: {"early_stopping": "loss", "patience": 0}, "patience must be at least 1"),
        (lambda model: {"schedule": {forno.shared(0.1, "other"): [1]}}, "no scalar input or variable other"),
        (lambda model: {"schedule": {"out.b": [1]}}, "only a scalar"),
        (lambda model: {"schedule": {"rate": 0.1}}, "function of the epoch or a list"),
        (lambda model: {"schedule": {"rate": lambda epoch: None}}, "gave None for epoch 0"),
        (lambda model: {"schedule": {"rate": [1e300]}}, "that float32 holds"),
        (lambda model: {"checkpoint": True}, "must be a file's name"),
        (lambda model: {"on_epoch": [print]}, "on_epoch must be a function"),
        (lambda model: {"batches": [(X, Y)]}, "either arrays"),
        (lambda model: {"checkpoint_every": 3}, "needs a file"),
    ],
)
def test_a_bad_request_changes_nothing(options, message):
    model = learner()
    before = bits(model)
    with pytest.raises((TypeError, ValueError), match=message):
        fit(model, X, Y, **options(model))
    assert bits(model) == before


@pytest.mark.parametrize(
    ("batches", "message"),
    [(iter([(X, Y)]), "empty after one epoch"), ([], "no batches"), ([(X[:0], Y[:0])], "no rows")],
)
def test_batches_that_run_dry_are_refused(batches, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(learner(), batches=batches)
