"""How much a call asks of the driver, and that what it reuses stays right."""

import threading

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.runtime.cuda import gpu, staging, step
from forno.runtime.signature import Signature
from tests.support.cuda.classifier import Classifier, assert_close, data
from tests.support.cuda.mock_driver import CONTEXT

REPLAY = ["cuCtxGetCurrent", "cuGraphLaunch", "cuStreamSynchronize"]
UPDATE = "cuGraphExecKernelNodeSetParams_v2"


def matrix(rows, columns=3):
    return np.arange(rows * columns, dtype="float32").reshape(rows, columns)


def centring(device):
    x = T.matrix("x")
    return forno.function([x], x - x.mean(0), device=device)


def assert_centres(function, values):
    assert_close(function(values), values - values.mean(0))


def test_a_usual_step_is_three_driver_calls_and_skips_the_conversion_of_arguments(mock, monkeypatch):
    model = Classifier("cuda")
    model.train(*data(7))
    mock.calls.clear()
    monkeypatch.delattr(Signature, "arrays")
    model.train(*data(7))
    assert mock.calls == dict.fromkeys(REPLAY, 1)


def test_arguments_that_only_resemble_the_last_are_converted_or_refused(device):
    x, y = T.matrix("x"), T.ivector("y")
    add, values, labels = forno.function([x, y], x + y, device=device), matrix(3), np.arange(3, dtype="int32")
    for given in [
        (values, labels),
        (values.T, labels[::-1]),
        (values.astype(">f4"), labels),
        (values, labels.astype("int64")),
        (values.tolist(), labels),
        (forno.to_device(values, device), labels),
        (forno.to_device(values + 1, "cuda-emulator"), labels),
    ]:
        np.testing.assert_array_equal(add(*given), np.asarray(given[0]) + given[1])
    np.testing.assert_array_equal(add(y=labels, x=values), values + labels)
    for wrong in [(values,), (values, labels, labels), (values, labels + 0.5)]:
        add(values, labels)
        with pytest.raises(TypeError):
            add(*wrong)


def test_another_librarys_context_is_put_back(mock):
    centre = centring("cuda")
    assert_centres(centre, matrix(2))
    assert mock.contexts == [CONTEXT]
    mock.contexts[:] = [CONTEXT + 1]
    for rows in (2, 2, 3):
        assert_centres(centre, matrix(rows))
        assert mock.contexts == [CONTEXT + 1]


def test_only_the_first_gpus_context_is_left_current(mock):
    mock.cards, centre = 2, centring("cuda:1")
    for _ in range(2):
        assert_centres(centre, matrix(2))
    assert mock.contexts == []


def test_threads_share_a_function_and_each_gets_its_own_results(mock):
    def work(rows):
        results[rows] = [centre(matrix(rows))[0, 0] for _ in range(5)]

    centre, results = centring("cuda"), {}
    threads = [threading.Thread(target=work, args=[rows]) for rows in (3, 5, 7)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {rows: pytest.approx([-1.5 * (rows - 1)] * 5) for rows in (3, 5, 7)}


def test_ctrl_c_in_a_call_leaves_a_whole_step(mock, monkeypatch):
    def interrupted(graph):
        graph.start()
        raise KeyboardInterrupt

    model, twin, batches = Classifier("cuda"), Classifier("cpu"), [data(7, seed=seed) for seed in range(3)]
    model.train(*batches[0])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gpu._Graph, "run", interrupted)
        model.train(*batches[1])
    assert_close(model.train(*batches[2]), [twin.train(*batch) for batch in batches][-1])
    assert_close(model.weights, twin.weights)


def test_a_launch_that_fails_is_an_error(mock):
    centre = centring("cuda")
    centre(matrix(2))
    mock._cuGraphLaunch = lambda *_: 999
    with pytest.raises(RuntimeError, match="cuGraphLaunch failed with UNKNOWN"):
        centre(matrix(2))


def test_an_argument_at_a_new_address_updates_only_the_nodes_that_read_it(mock):
    model, twin = Classifier("cuda"), Classifier("cpu")
    batches = [data(7, seed=seed) for seed in range(3)]
    resident = [[forno.to_device(each, "cuda") for each in batch] for batch in batches]
    model.train(*resident[0]), twin.train(*batches[0])
    nodes, updates = mock.calls["cuGraphAddKernelNode_v2"], []
    for x, y in [(0, 1), (1, 2), (1, 2)]:
        mock.calls.clear()
        assert_close(model.train(resident[x][0], resident[y][1]), twin.train(batches[x][0], batches[y][1]))
        assert mock.calls.keys() <= {*REPLAY, UPDATE}
        updates.append(mock.calls[UPDATE])
    assert 0 == updates[2] < updates[0] < min(updates[1], nodes)


def test_one_array_for_two_inputs_and_then_two_arrays(device):
    a, b = T.vectors("a", "b")
    subtract = forno.function([a, b], a - b, device=device)
    ones, threes = (forno.to_device(np.full(2, value, "float32"), device) for value in (1, 3))
    pairs = [(ones, ones), (threes, ones), (ones, threes), (threes, threes)]
    assert [subtract(*pair)[0] for pair in pairs] == [0, 2, -2, 0]


def test_a_graph_that_is_recorded_anew_forgets_where_it_was_redirected(device):
    x = T.vector("x")
    total = forno.function([x], x.sum(), device=device)
    ones, threes = (forno.to_device(np.full(4, value, "float32"), device) for value in (1, 3))
    # The array on the host comes in two sizes, so that a buffer grows and every graph is recorded anew.
    arguments = [ones, threes, np.ones(4, "float32"), np.ones(5, "float32"), ones]
    assert [total(each) for each in arguments] == [4, 12, 4, 5, 4]


def test_shapes_that_were_seen_lately_replay_their_own_graphs(mock):
    centre, sizes = centring("cuda"), [9, 5, 40, 7]
    for rows in sizes:
        centre(matrix(rows))
    assert centre.compile_count == 2
    mock.calls.clear()
    for rows in sizes * 2:
        assert_centres(centre, matrix(rows))
    assert mock.calls == dict.fromkeys(REPLAY, 8)


def test_graphs_follow_buffers_that_have_grown(device):
    centre = centring(device)
    for rows in (3, 5, 3, 9, 5, 3, 9):
        assert_centres(centre, matrix(rows))


def test_reading_a_variable_keeps_the_graphs(mock):
    model = Classifier("cuda")
    model.train(*data(7))
    model.params[0].set_value(model.params[0].get_value())
    mock.calls.clear()
    model.train(*data(7))
    assert not mock.calls["cuGraphCreate"] + mock.calls[UPDATE]


def test_a_full_cache_updates_its_least_recently_used_graph(mock, monkeypatch):
    monkeypatch.setattr(step, "MOST_CACHED_SHAPES", 2)
    centre, updated = centring("cuda"), []
    for rows in (9, 8, 9, 7, 9, 8):
        before = mock.calls[UPDATE]
        assert_centres(centre, matrix(rows))
        updated.append(mock.calls[UPDATE] > before)
    assert updated == [False, False, False, True, False, True]
    assert mock.calls["cuGraphCreate"] == 2


def test_a_large_array_passes_through_pinned_chunks(mock):
    values = np.arange(staging.CHUNK_BYTES * (staging.CHUNKS + 2) // 4 + 3, dtype="int32")
    copies = [forno.to_device(each, "cuda") for each in (values, -values)]
    assert mock.calls["cuMemHostAlloc"] == staging.CHUNKS
    assert mock.calls["cuMemcpyHtoDAsync_v2"] == 2 * (staging.CHUNKS + 3)
    np.testing.assert_array_equal(copies, [values, -values])
