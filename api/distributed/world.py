"""The job's ranks, through mpi4py. No rank waits for good on one that has failed or left."""

from __future__ import annotations

import atexit
import os
import sys
import time
from enum import IntEnum
from types import TracebackType
from typing import Any

import numpy as np

from ..runtime.cpu.pool import thread_count
from ..runtime.executor import Executor
from ..runtime.training.process_group import ProcessGroup
from ..runtime.values.arrays import Array
from ..runtime.values.storage import write_together

try:
    from mpi4py import MPI
except (ImportError, RuntimeError) as error:  # the second, if mpi4py finds no MPI library
    raise ImportError(
        "forno.distributed needs mpi4py and an MPI library: pip install mpi4py mpich, or install Open MPI"
    ) from error


class Errand(IntEnum):
    """What a rank has come to do."""

    STEP = 0
    SUM = 1
    BROADCAST = 2
    FAIL = 3
    LEAVE = 4
    GATHER = 5


class World(ProcessGroup):
    """Every exchange begins with a roll call, at which ranks that are out of step find that out."""

    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD.Dup()  # so that the user's own messages never meet ours
        self.rank, self.size = self._ranks.rank, self._ranks.size
        if self.size > 1:
            self._share_cpus()
            self._abort_on_error()
            atexit.register(self._leave, os.getpid())

    def meet(self, errand: Errand, count: int, note: float = 0) -> Array:
        """Every rank's `note`, once all have come to exchange `count` elements for the same reason."""
        table = self._roll_call(errand, count, note)
        for rank, (theirs, their_count, _) in enumerate(table.tolist()):
            if theirs == Errand.FAIL:
                raise RuntimeError(f"the step failed on rank {rank}, so no rank has made it")
            if theirs == Errand.LEAVE:
                raise RuntimeError(f"rank {rank} has left the job, while rank {self.rank} still needs it")
            if (theirs, their_count) != (errand, count):
                raise RuntimeError(
                    f"ranks {self.rank} and {rank} are out of step. All ranks must build the same function, and call "
                    "it and its fit in the same way"
                )
        return table[:, 2]

    def report_failure(self) -> None:
        self._roll_call(Errand.FAIL, 0, 0)

    def add_up(self, values: Array) -> None:
        """In place, after a `meet`."""
        self._ranks.Allreduce(MPI.IN_PLACE, values)

    def total(self, values: Array) -> Array:
        self.meet(Errand.SUM, values.size)
        self.add_up(values := values.copy())
        return values

    def gather(self, value: Any) -> list[Any]:
        self.meet(Errand.GATHER, -1)
        return self._ranks.allgather(value)

    def lead(self, content: bytes) -> bytes:
        length = int(self.meet(Errand.BROADCAST, -1, len(content))[0])
        buffer = bytearray(content) if self.rank == 0 else bytearray(length)
        self._ranks.Bcast(buffer)
        return bytes(buffer)

    def align(self, executor: Executor) -> None:
        values = {storage: storage.read(borrow=False) for storage in executor.variables}
        for value in values.values():
            self.meet(Errand.BROADCAST, value.nbytes)
            self._ranks.Bcast(value.reshape(-1).view(np.uint8))
        if self.rank:
            write_together(values)

    def _roll_call(self, errand: Errand, count: int, note: float) -> Array:
        table = np.empty((self.size, 3))
        self._ranks.Allgather(np.array([errand, count, note], np.float64), table)
        return table

    def _leave(self, process: int) -> None:
        """Answer roll calls until all are leaving. MPI's own farewell would wait on a rank that is waiting on us."""
        if os.getpid() == process and not MPI.Is_finalized():
            while (self._roll_call(Errand.LEAVE, 0, 0)[:, 0] != Errand.LEAVE).any():
                pass

    def _abort_on_error(self) -> None:
        report = sys.excepthook

        def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
            report(kind, error, traceback)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.5)  # an abort makes the launcher drop output that it has not yet passed on
            MPI.COMM_WORLD.Abort(1)

        sys.excepthook = hook

    def _share_cpus(self) -> None:
        """Ranks that may run on the same CPUs divide them, unless the user has said otherwise."""
        mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        machine = self._ranks.Split_type(MPI.COMM_TYPE_SHARED)
        rivals = sum(not mine.isdisjoint(theirs) for theirs in machine.allgather(mine))
        machine.Free()
        if not os.environ.get("FORNO_NUM_THREADS") and not os.environ.get("OMP_NUM_THREADS"):
            os.environ["FORNO_NUM_THREADS"] = str(max(1, thread_count() // rivals))


WORLD = World()
