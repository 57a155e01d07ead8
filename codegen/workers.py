"""Other Python processes that fill the disk cache on idle cores, since Numba and llvmlite use one thread.

Nobody waits for them or reads from them, so one that fails, or cannot start, costs only speed.
"""

from __future__ import annotations

import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..runtime.cpu.pool import thread_count

MOST_PROCESSES = 4  # each takes some 150 MB
PROGRAM = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
for job in pickle.load(sys.stdin.buffer):
    job()
"""


@contextmanager
def run_aside(jobs: Sequence[Callable[[], object]], most: int) -> Iterator[None]:
    """Distribute `jobs` over at most `most` processes, which are killed when the `with` block ends."""
    # In a frozen or embedded program, sys.executable is that program.
    has_python = Path(sys.executable or "").name.startswith("python") and not getattr(sys, "frozen", False)
    count = min(most, MOST_PROCESSES, thread_count() - 1) if has_python else 0
    with ExitStack() as stack:
        with suppress(OSError):
            for number in range(count):
                process = stack.enter_context(_started(jobs[number::count]))
                stack.callback(process.kill)
        yield


def _started(jobs: Sequence[Callable[[], object]]) -> subprocess.Popen[bytes]:
    with tempfile.TemporaryFile() as orders:  # a pipe would block until the process had started
        pickle.dump([str(folder) for folder in sys.path], orders)
        pickle.dump(jobs, orders)
        orders.seek(0)
        command = [sys.executable, "-P", "-c", PROGRAM]
        return subprocess.Popen(command, stdin=orders, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
