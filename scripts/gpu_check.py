"""Check forno on a real GPU, from a checkout. It needs NumPy, Numba and pytest, and downloads nothing.

The sections run most important first, each in processes of its own, so that one failure does not stop the rest. Each
gets its share of the time that is left. All output goes to the terminal and to one file, as it comes.
"""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 460  # for all sections: with the time that stopping takes, under eight minutes
GRACE_SECONDS = 3  # for an interrupted process to print its summary
SHARES = {"self-test": 30, "tests": 150, "training": 40, "host": 30, "costs": 60, "workloads": 150}
PASSED, OUT_OF_TIME, FAILED = OUTCOMES = "passed", "out of time", "FAILED"  # from best to worst

# A cross-section of the suite, as arguments of pytest. Each line gets a process.
ON_A_GPU = "-k gpu"  # leaves out the same tests on the emulator and the mock driver
TESTS = (
    f"tests/codegen/cuda/test_kernels.py {ON_A_GPU}",
    f"tests/runtime/cuda/test_calls.py tests/runtime/cuda/test_fit.py {ON_A_GPU}",
    f"tests/runtime/cuda/test_functions.py {ON_A_GPU}",
    "tests/runtime/cuda/test_packages.py::test_a_package_trains_as_the_cpu_does"
    " tests/runtime/cuda/test_driver.py::test_arrays_of_pytorch_pass_in",
    "tests/codegen/test_numbers.py -k 'cuda and not emulator'",
    "tests/random_graphs/test_random_graphs.py::test_program",
    "tests/api/function/test_state.py tests/api/function/test_threads.py",
    "tests/api/function/test_fit.py",
)
TESTS_THAT_NEED_SCIPY = ("tests/codegen/test_cases.py",)
TINY_TESTS = (f"tests/runtime/cuda/test_calls.py::test_graphs_follow_buffers_that_have_grown {ON_A_GPU}",)
# The peers of benchmarks/run.py with the library that each needs, those that compile quickest first.
PEERS = {"torch_graph": "torch", "jax": "jax", "torch_compile_graph": "torch"}


class Check:
    """Runs sections, and writes down what they print."""

    def __init__(self, results: TextIO, folder: Path, options: argparse.Namespace) -> None:
        self._results, self._folder, self._options = results, folder, options
        self._lock, self._deadline = threading.Lock(), 0.0
        self._cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
        self._running: set[subprocess.Popen[str]] = set()
        link_package(folder / "forno")
        paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        self._environment = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "FORNO_DEVICE": "cuda"}

    def say(self, line: str) -> None:
        with self._lock:
            for file in (self._results, sys.stdout):
                print(line, file=file, flush=True)

    def section(self, name: str, seconds: float) -> str:
        """Returns one of `OUTCOMES`."""
        self.say(f"\n== {name}, for at most {seconds:.0f} s")
        self._deadline = time.monotonic() + seconds
        if name in OWN_SECTIONS:
            return self._run([__file__, "--in-this-process", name, *["--tiny"] * self._options.tiny])
        if name == "costs":
            return self._run(["benchmarks/gpu_costs.py"])
        return self._tests() if name == "tests" else self._workloads()

    def _tests(self) -> str:
        def run(line: str) -> str:
            options = "-q", "--tb=short", "-m", "not slow", "-p", "no:cacheprovider"
            label = line.split()[0].partition("::")[0].removeprefix("tests/")
            return self._run(["-m", "pytest", *options, *shlex.split(line)], f"[{label}] ")

        lines: Sequence[str] = TINY_TESTS if self._options.tiny else (*TESTS, *TESTS_THAT_NEED_SCIPY)
        if not is_installed("scipy", sys.executable):
            self.say(f"Left out, since SciPy is missing: {' '.join(TESTS_THAT_NEED_SCIPY)}")
            lines = [line for line in lines if line not in TESTS_THAT_NEED_SCIPY]
        with ThreadPoolExecutor(self._cores) as pool:
            try:
                return worst(list(pool.map(run, lines)))
            finally:
                self._stop_all()

    def _workloads(self) -> str:
        """forno alone, then one peer after another, and at last a table of all the rows that were measured."""
        log, tiny, python = self._folder / "rows.jsonl", self._options.tiny, self._options.peers_python
        common = ["benchmarks/run.py", "--device", "cuda", "--peers-python", python]
        common += ["--workload", "xor", "--mode", "step"] if tiny else ["--mode", "step", "epoch"]
        timing = ["--seconds", "0.001" if tiny else "0.3", "--jobs", str(self._cores), "--log", str(log)]
        peers = [peer for peer, library in PEERS.items() if not tiny and is_installed(library, python)]
        self.say(f"Peers: {', '.join(peers) or 'none'}")
        outcomes = [self._run([*common, *timing, "--peer", peer]) for peer in ("forno", *peers)]
        if peers and log.exists():
            self._deadline = time.monotonic() + GRACE_SECONDS
            outcomes.append(self._run([*common, "--load", str(log)]))
        return worst(outcomes)

    def _run(self, arguments: Sequence[str], prefix: str = "") -> str:
        """Run Python until it ends or the section's time is up."""

        def relay() -> None:
            for line in process.stdout or ():
                self.say(prefix + line.rstrip())

        if (seconds := self._deadline - time.monotonic()) <= 0:
            self.say(f"No time was left for: {' '.join(arguments)}")
            return OUT_OF_TIME
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=ROOT, env=self._environment, text=True, errors="replace",
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0,
        )  # fmt: skip
        self._running.add(process)
        reader = threading.Thread(target=relay, daemon=True)
        reader.start()
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
            signal_group(process, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
        finally:
            signal_group(process, signal.SIGKILL)
            self._running.discard(process)
        reader.join(GRACE_SECONDS)
        if status != 0:
            self.say(prefix + ("Stopped, since the time was up." if status is None else f"Exit status {status}."))
        return OUT_OF_TIME if status is None else FAILED if status else PASSED

    def _stop_all(self) -> None:
        """After Ctrl-C, which reaches neither other threads nor other process groups."""
        self._deadline = 0
        for process in list(self._running):
            signal_group(process, signal.SIGKILL)


def signal_group(process: subprocess.Popen[str], number: int) -> None:
    """Send a signal to a process and all that it has started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def worst(outcomes: Sequence[str]) -> str:
    return max(outcomes, key=OUTCOMES.index)


def link_package(package: Path) -> None:
    """Lay out the checkout's folders as they are when forno is installed."""
    package.mkdir()
    for source in (*(ROOT / "api").iterdir(), ROOT / "codegen", ROOT / "dsl", ROOT / "runtime"):
        (package / source.name).symlink_to(source)


def is_installed(library: str, python: str) -> bool:
    script = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({library!r}) is None)"
    return subprocess.run([python, "-c", script]).returncode == 0


def run_self_test(tiny: bool) -> None:
    """The known-answer test, even if an earlier pass is cached."""
    import numba
    import numpy as np

    from forno.jit.cuda import device_named
    from forno.runtime.cuda.self_test import mismatches

    print(f"Python {sys.version.split()[0]}, NumPy {np.__version__}, Numba {numba.__version__}")
    device, began = device_named("cuda"), time.perf_counter()
    with device:
        opened = time.perf_counter()
        failures = mismatches(device)
        seconds = time.perf_counter() - opened
        print(device.description(), device.card, sep="\n")
    print(f"Opening the GPU took {opened - began:.2f} s, with any compiling. The test alone took {seconds:.3f} s.")
    if failures:
        sys.exit("\n".join(failures))


def classifier(sizes: Sequence[int], device: str) -> tuple[Any, Any]:
    """A perceptron's training step and its accuracy. It starts from the same weights on every device."""
    import forno
    import forno.tensor as T
    from forno import layers, nonlinearities, objectives, updates

    forno.seed(0)
    x, y = T.matrix("x"), T.ivector("y")
    hidden = layers.DenseLayer(layers.InputLayer((None, sizes[0]), x), sizes[1])
    network = layers.DenseLayer(hidden, sizes[2], nonlinearity=nonlinearities.softmax)
    scores = layers.get_output(network)
    loss = objectives.categorical_crossentropy(scores, y).mean()
    steps = updates.momentum(loss, layers.get_all_params(network), 0.01)
    accuracy = objectives.categorical_accuracy(scores, y).mean()
    return forno.function([x, y], loss, updates=steps, device=device), forno.function([x, y], accuracy, device=device)


def clusters(rows: int, features: int, classes: int, spread: float) -> tuple[Any, Any]:
    """Samples with unit noise around a centre for each class, and their labels."""
    import numpy as np

    rng = np.random.default_rng(0)
    centres, labels = rng.standard_normal((classes, features), "float32"), rng.integers(0, classes, rows, "int32")
    return centres[labels] * spread + rng.standard_normal((rows, features), "float32"), labels


def run_training(tiny: bool) -> None:
    """Train on made-up data of MNIST's size, and compare with the CPU."""
    rows, held_out, batch, sizes, spread = (
        (16, 8, 4, (6, 5, 2), 9) if tiny else (60_000, 10_000, 128, (784, 256, 10), 0.2)
    )
    x, y = clusters(rows + held_out, sizes[0], sizes[2], spread)
    first_losses, accuracies = [], []
    for device in ("cuda", "cpu"):
        (train, accuracy), began = classifier(sizes, device), time.perf_counter()
        losses = train.fit(x[:rows], y[:rows], batch_size=batch, epochs=3, seed=0, progress=False)
        seconds = time.perf_counter() - began
        first_losses.append(losses[0])
        accuracies.append(float(accuracy(x[rows:], y[rows:])))
        print(f"{device}: losses {list(losses)}, accuracy {accuracies[-1]:.4f}, {seconds:.2f} s with compiling")
    # Rounding differences grow with each step, so only the first epoch is compared.
    if not (abs(first_losses[0] - first_losses[1]) < 0.01 * first_losses[1] and accuracies[0] > 0.95):
        sys.exit("The GPU's first loss must be within 1% of the CPU's, and its accuracy above 0.95.")


def run_host_timings(tiny: bool) -> None:
    """What calls, epochs and uploads cost when the kernels have almost nothing to do."""
    import numpy as np

    import forno
    import forno.tensor as T

    def microseconds(function: Callable[..., object], argument_lists: Sequence[Sequence[Any]], count: int) -> float:
        times = []
        for arguments in [*argument_lists] * (2 if tiny else count):
            began = time.perf_counter()
            function(*arguments)
            times.append(time.perf_counter() - began)
        return 1e6 * statistics.median(times[len(argument_lists) :])

    (train, _), steps = classifier((6, 5, 2), "cuda"), 2 if tiny else 200
    x, y = clusters(4 * steps, 6, 2, 1)
    resident = [[forno.to_device(each[:4], "cuda") for each in (x, y)] for _ in range(2)]
    for name, argument_lists in {
        "NumPy arguments": [(x[:4], y[:4])],
        "two shapes in turn": [(x[:4], y[:4]), (x[:3], y[:3])],
        "GPU arguments": resident[:1],
        "GPU arguments at new addresses": resident,
    }.items():
        print(f"A step with {name}: {microseconds(train, argument_lists, 2000):.1f} us")
    for guard in (True, False):
        ends: list[float] = []
        train.fit(
            x, y, batch_size=4, epochs=2 if tiny else 100, progress=False, guard=guard,
            on_epoch=lambda _, ends=ends: ends.append(time.perf_counter()),
        )  # fmt: skip
        print(f"An epoch of {steps} steps with guard={guard}: {1e6 * np.median(np.diff(ends)):.0f} us")
    vector = T.vector()
    first = forno.function([vector], vector[0], device="cuda")
    for megabytes in (1,) if tiny else (1, 10, 100):
        taken = microseconds(first, [[np.ones(250_000 * megabytes, "float32")]], 20)
        print(f"An argument of {megabytes} MB: {taken:.0f} us, {1000 * megabytes / taken:.1f} GB/s")


OWN_SECTIONS = {"self-test": run_self_test, "training": run_training, "host": run_host_timings}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=SHARES, default=SHARES, help="the sections to run")
    add("--seconds", type=float, default=SECONDS, help="the time that those sections share")
    add("--output", type=Path, default=ROOT / "gpu-check.txt", help="the file for the results")
    add("--peers-python", default=sys.executable, help="the Python that has PyTorch or JAX")
    add("--tiny", action="store_true", help="the smallest sizes and no peers, to try this script itself")
    add("--in-this-process", choices=OWN_SECTIONS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_this_process:
        OWN_SECTIONS[options.in_this_process](options.tiny)
        return 0
    names, end = [name for name in SHARES if name in options.only], time.monotonic() + options.seconds
    outcomes, summary = [], []
    with options.output.open("w") as results, tempfile.TemporaryDirectory() as folder:
        check = Check(results, Path(folder), options)
        for number, name in enumerate(names):
            began, share = time.monotonic(), SHARES[name] / sum(SHARES[each] for each in names[number:])
            outcomes.append(check.section(name, max(end - began, 0) * share))
            summary.append(f"{name}: {outcomes[-1]} ({time.monotonic() - began:.0f} s)")
        check.say("\n".join(["\n== summary", *summary]))
    print(f"The results are in {options.output}")
    return int(worst(outcomes) != PASSED)


if __name__ == "__main__":
    sys.exit(main())
