"""Lasagne's weight files."""

import numpy as np
import pytest

from forno import layers, training
from tests.support.learner import bits, learner


def test_lasagnes_lists_go_both_ways(tmp_path):
    first, second = learner().net, learner(seed=1).net
    training.save_npz(first, tmp_path / "ours.npz")
    with np.load(tmp_path / "ours.npz") as file:
        np.savez(tmp_path / "theirs.npz", *(file[f"arr_{place}"] for place in range(len(file.files))))
    training.load_npz(second, tmp_path / "theirs.npz")
    np.testing.assert_equal(layers.get_all_param_values(second), layers.get_all_param_values(first))


@pytest.mark.parametrize(
    "write",
    [
        lambda path, values: np.savez(path, *values[:-1]),
        lambda path, values: np.savez(path, *values[:-1], np.ones(4)),
        lambda path, values: np.savez(path, np.array(values, object)),
        lambda path, values: np.savez(path, W=values[0]),
        lambda path, values: (np.savez(path, *values), path.write_bytes(path.read_bytes()[:-40])),
    ],
)
def test_a_list_that_does_not_fit_is_refused_by_name(tmp_path, write):
    model = learner()
    write(tmp_path / "bad.npz", layers.get_all_param_values(learner(seed=1).net))
    before = bits(model)
    with pytest.raises(ValueError, match=r"bad\.npz"):
        training.load_npz(model.net, tmp_path / "bad.npz")
    assert bits(model) == before
