"""Time forno's MLPClassifier beside scikit-learn's, on its digits: one fit, and a 12-point, 3-fold grid search.

Both get the same network, data and number of epochs. Each counts with its best threads or jobs, and a warm cache.
"""

from __future__ import annotations

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from forno import estimators
from jobs import cores

GRID = {"learning_rate_init": [0.0003, 0.001, 0.003, 0.01], "alpha": [1e-5, 1e-3, 1e-1]}


class Quiet:
    """Runs every epoch, with no warning about that, in a search's workers too."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Quiet:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return super().fit(X, y)


class Forno(Quiet, estimators.MLPClassifier):
    pass


class Sklearn(Quiet, neural_network.MLPClassifier):
    pass


def timed(work: Callable[[], float], repeats: int) -> tuple[float, float]:
    """The median seconds after a warm-up, and the accuracy."""
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        accuracy = work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--repeats", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--dtype", choices=["float64", "float32"], default="float64", help="of the data")
    parser.add_argument("--task", nargs="+", choices=["fit", "search"], default=["fit", "search"])
    options = parser.parse_args()
    X, y = load_digits(return_X_y=True)
    X = (X / 16).astype(options.dtype)

    def fit(model: Quiet, threads: int) -> float:
        with threadpool_limits(threads):
            return model.fit(X, y).score(X, y)

    def search(model: Quiet, jobs: int) -> float:
        return GridSearchCV(model, GRID, cv=3, n_jobs=jobs, refit=False).fit(X, y).best_score_

    print("| task | forno, s | scikit-learn, s | ratio | accuracies |\n| --- | ---: | ---: | ---: | --- |")
    for task in options.task:
        best = []
        for kind in (Forno, Sklearn):
            model = kind(max_iter=options.epochs, n_iter_no_change=options.epochs, random_state=0)
            work = partial(fit if task == "fit" else search, model)
            best.append(min(timed(partial(work, count), options.repeats) for count in {1, cores()}))
        (ours, our_score), (theirs, their_score) = best
        print(f"| {task} | {ours:.3f} | {theirs:.3f} | {theirs / ours:.1f}x | {our_score:.1%}, {their_score:.1%} |")


if __name__ == "__main__":
    main()
