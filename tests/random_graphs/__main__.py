"""A long run. Each program has a process of its own, so that a crash or a hang is a finding like any other."""

import argparse
import gc
import os
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from unittest import mock

import forno
import forno.tensor as T
from forno.codegen import workers

from .generator import generate
from .precisions import PRECISIONS, in_precision
from .programs import shrunk


def failure(program, patience):
    """The kind of failure and its details, or None."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        signal.alarm(patience)
        gc.disable()  # a collection would copy the parent's pages, to free memory that is about to go anyway
        try:
            program.run()
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"{type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"
            os.write(writing, f"{kind}\n{' '.join(str(error).split())[:400]}".encode())
        os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        report = pipe.read()
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        return signal.Signals(-status).name if status < 0 else f"exit status {status}", ""
    return tuple(report.split("\n")) if report else None


def main():
    parser = argparse.ArgumentParser("python -m tests.random_graphs", description=sys.modules[__package__].__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many programs")
    parser.add_argument(
        "--minutes", type=float, default=float("inf"), help="start no program, and shrink none further, after this time"
    )
    parser.add_argument("--patience", type=int, default=120, help="seconds after which a program counts as hung")
    parser.add_argument("--examples", type=int, default=3, help="how many failures of one kind to shrink")
    parser.add_argument("--fence", action="store_true", help="put guard pages round every buffer, and NaN in scratch")
    parser.add_argument("--precision", choices=PRECISIONS, help="round or quantise every matmul and convolution")
    options = parser.parse_args()

    os.environ.setdefault("FORNO_DEBUG_IR", "verify")
    workers.MOST_PROCESSES = 0  # a long run is better shared among the cores by seeds
    x = T.vector()
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, FORNO_CACHE_DIR=folder):
        forno.function([x], x + 1)([1])  # starts Numba once for all the children
    deadline, kinds, done = time.monotonic() + 60 * options.minutes, Counter(), 0

    def fails_alike(program):
        return time.monotonic() < deadline and (failure(program, options.patience) or [None])[0] == kind

    while done < options.count and time.monotonic() < deadline:
        seed, done = options.first + done, done + 1
        program = in_precision(generate(seed), options.precision, seed) if options.precision else generate(seed)
        if options.fence:
            program.options["fence"] = True
        if found := failure(program, options.patience):
            kind = found[0]
            kinds[kind] += 1
            if kinds[kind] <= options.examples and kind != "SIGALRM":
                program = shrunk(program, fails_alike)
                found = failure(program, options.patience) or (kind, "(not every time)")
                print(f"# seed {seed}: {': '.join(found)}\n{program}\n", flush=True)
            else:
                print(f"# seed {seed}: {': '.join(found)}\n", flush=True)
    summary = (
        f"{done} programs from seed {options.first} in {sum(os.times()[:4]):.0f} s of CPU time, {kinds.total()} failed"
    )
    print(summary, *kinds.most_common(), sep="\n")
    return bool(kinds)


sys.exit(main())
