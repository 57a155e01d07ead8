"""What each rank runs: the function that the first argument names."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from mpi4py import MPI

import forno
import forno.tensor as T
from forno import distributed, layers
from forno.random import RandomStreams
from tests.support.learner import X, Y, bits, fit, learner, stop

rank = distributed.rank


def together(**options):
    return learner(seed=rank, combine=distributed.average, **options)


def assert_one_model(model):
    assert len(set(MPI.COMM_WORLD.allgather(bits(model)))) == 1


def train():
    # Last batches of 30, 21 and 1 rows: even shares, uneven ones, and a rank with none.
    for rows in (110, 101, 81):
        model, alone = together(plain=True), learner(plain=True)
        ours, expected = (
            fit(each, X[:rows], Y[:rows], batch_size=size, validation=(each.evaluate, X, Y))
            for each, size in ((model, 20), (alone, 40))
        )
        np.testing.assert_allclose(ours.figures, expected.figures, rtol=1e-5)
        for mine, theirs in zip(*(layers.get_all_param_values(each.net) for each in (model, alone)), strict=True):
            np.testing.assert_allclose(mine, theirs, atol=1e-5)
        assert_one_model(model)

    listed = [(X[start : start + 20], Y[start : start + 20]) for start in range(0, 100, 20)]
    expected = fit(learner(plain=True), X[:100], Y[:100], batch_size=40, shuffle=False)
    np.testing.assert_allclose(fit(together(plain=True), batches=listed).figures, expected.figures, rtol=1e-5)

    # Each rank validates on its own batches, or on none, and all report the whole set's values.
    model, x = together(plain=True), T.matrix("x")
    judge = forno.function([x], [x.std(), T.sqr(x[1:] - x[:-1]).mean()])
    for rows, data in ((X, X), (X[:9], X[:9]), (X[:100], lambda epoch: [batch for batch, _ in listed])):
        history = fit(model, X, Y, epochs=1, validation=(judge, data))
        np.testing.assert_allclose(history.validation[0], judge(rows), rtol=1e-5)

    # Running statistics and noise stay common, one rank can stop all, and only the first sees the checkpoint.
    alone, resumed, path = together(), together(), Path(sys.argv[2]) / f"run{rank}"
    fit(together(), X, Y, checkpoint=path, on_batch=stop if rank else id)
    assert (fit(resumed, X, Y, checkpoint=path), bits(resumed)) == (fit(alone, X, Y), bits(alone))
    assert path.exists() == (rank == 0)
    assert_one_model(resumed)

    x = T.vector("x")
    mean, noise = forno.function([x], [distributed.average(x), x * 0 + RandomStreams(1).uniform((2,))])([rank, 4])
    assert mean.tolist() == [0.5, 4]
    assert len(set(MPI.COMM_WORLD.allgather(noise[0]))) == 2

    before = bits(alone)
    with pytest.raises(IndexError if rank else RuntimeError, match="index 3" if rank else "failed on rank 1"):
        alone.train(X[:20], np.full(20, 3 * rank))
    with pytest.raises(FloatingPointError):
        fit(alone, np.where(np.arange(110)[:, None] == 50, np.nan, X), Y)
    assert bits(alone) == before
    print(f"rank {rank} passed")


def die():
    def on_batch(report):
        if rank == 1:
            ways = {"raise": lambda: 1 / 0, "exit": sys.exit, "kill": lambda: os.kill(os.getpid(), signal.SIGKILL)}
            ways[sys.argv[2]]()

    fit(together(plain=True), X, Y, on_batch=on_batch)


if __name__ == "__main__":
    {"train": train, "die": die}[sys.argv[1]]()
