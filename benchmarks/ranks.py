"""Time an epoch of the `cnn` workload on one MPI rank and on several, with one thread each."""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import workloads as wl

EPOCHS, ROWS = 5, 4000


def train() -> None:
    """As one of the ranks. The first prints the median seconds of an epoch after the one that compiles."""
    import forno
    from forno import distributed
    from peer_forno import UPDATES, Forno

    w = wl.WORKLOADS["cnn"]
    peer = Forno(w, "plain", "cpu", 1, "fp32")
    x, y, _, loss, params = peer.model()
    step = forno.function(
        [x, y], loss, updates=UPDATES[w.update](distributed.average(forno.grad(loss, params)), params)
    )
    ends = []
    data = peer.convert(wl.data(w, ROWS))
    step.fit(*data, batch_size=w.batch, epochs=1 + EPOCHS, progress=False, on_epoch=lambda _: ends.append(time.time()))
    if distributed.rank == 0:
        print(statistics.median(later - earlier for earlier, later in pairwise(ends)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--train", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        return train()
    launcher = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if launcher is None:
        parser.error("there is no mpiexec: pip install mpich")
    seconds = []
    for ranks in (1, options.ranks):
        command = [launcher, "-n", str(ranks), sys.executable, __file__, "--train"]
        seconds.append(float(subprocess.check_output(command, env=os.environ | {"FORNO_NUM_THREADS": "1"})))
        print(f"{ranks} rank(s): {seconds[-1]:.3f} s for {ROWS} rows, {seconds[0] / seconds[-1]:.2f}x")


if __name__ == "__main__":
    main()
