"""The job's ranks, through mpi4py. No rank waits forever on one that has failed or left."""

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


class Collective(IntEnum):
    """The collective operation that a rank is about to take part in."""

    STEP = 0
    SUM = 1
    BROADCAST = 2
    FAIL = 3
    LEAVE = 4
    GATHER = 5


class World(ProcessGroup):
    """Every exchange begins with a handshake, which detects ranks that are out of step."""

    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD.Dup()  # so that the user's own messages never mix with ours
        self.rank, self.size = self._ranks.rank, self._ranks.size
        if self.size > 1:
            self._share_cpus()
            self._abort_on_error()
            atexit.register(self._leave, os.getpid())

    def synchronise(self, collective: Collective, count: int, note: float = 0) -> Array:
        """Every rank's `note`, once all have reached the same collective, with the same `count` of elements."""
        table = self._handshake(collective, count, note)
        for rank, (theirs, their_count, _) in enumerate(table.tolist()):
            if theirs == Collective.FAIL:
                raise RuntimeError(f"the step failed on rank {rank}, so no rank has made it")
            if theirs == Collective.LEAVE:
                raise RuntimeError(f"rank {rank} has left the job, while rank {self.rank} still needs it")
            if (theirs, their_count) != (collective, count):
                raise RuntimeError(
                    f"ranks {self.rank} and {rank} are out of step. All ranks must build the same function, and call "
                    "it and its fit in the same way"
                )
        return table[:, 2]

    def report_failure(self) -> None:
        self._handshake(Collective.FAIL, 0, 0)

    def all_reduce_in_place(self, values: Array) -> None:
        """Sum over all ranks. The caller has called `synchronise`."""
        self._ranks.Allreduce(MPI.IN_PLACE, values)

    def all_reduce(self, values: Array) -> Array:
        self.synchronise(Collective.SUM, values.size)
        self.all_reduce_in_place(values := values.copy())
        return values

    def all_gather(self, value: Any) -> list[Any]:
        self.synchronise(Collective.GATHER, -1)
        return list(self._ranks.allgather(value))

    def broadcast(self, content: bytes) -> bytes:
        length = int(self.synchronise(Collective.BROADCAST, -1, len(content))[0])
        buffer = bytearray(content) if self.rank == 0 else bytearray(length)
        self._ranks.Bcast(buffer)
        return bytes(buffer)

    def broadcast_variables(self, executor: Executor) -> None:
        values = {storage: storage.read(borrow=False) for storage in executor.variables}
        for value in values.values():
            self.synchronise(Collective.BROADCAST, value.nbytes)
            self._ranks.Bcast(value.reshape(-1).view(np.uint8))
        if self.rank:
            write_together(values)

    def _handshake(self, collective: Collective, count: int, note: float) -> Array:
        table = np.empty((self.size, 3))
        self._ranks.Allgather(np.array([collective, count, note], np.float64), table)
        return table

    def _leave(self, process: int) -> None:
        """Answer handshakes until all ranks are leaving. `MPI_Finalize` would wait on a rank that is waiting on us."""
        if os.getpid() == process and not MPI.Is_finalized():
            while (self._handshake(Collective.LEAVE, 0, 0)[:, 0] != Collective.LEAVE).any():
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
        sharers = sum(not mine.isdisjoint(theirs) for theirs in machine.allgather(mine))
        machine.Free()
        if not os.environ.get("FORNO_NUM_THREADS") and not os.environ.get("OMP_NUM_THREADS"):
            os.environ["FORNO_NUM_THREADS"] = str(max(1, thread_count() // sharers))


WORLD = World()
