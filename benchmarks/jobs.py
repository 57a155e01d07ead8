"""Which peers run which workloads, and the worker processes that time them."""

from __future__ import annotations

import compileall
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from workloads import GATES, WORKLOADS

Row = dict[str, Any]

MODES = ("step", "epoch", "predict", "predict1")
STARTS = ("first_cold", "first_warm", "first_warm", "first_warm")  # on one cache, at first empty
SMALL_FLOPS = 2e7  # below this, a step is mostly dispatch, and the variants that avoid it are worth trying
PEERS = {  # name: (class, devices)
    "forno": ("peer_forno:Forno", ("cpu", "cuda")),
    "artifact": ("peer_artifact:Artifact", ("cpu",)),
    "estimator": ("peer_sklearn:Estimator", ("cpu",)),
    "torch": ("peer_torch:Eager", ("cpu", "cuda")),
    "torch_compile": ("peer_torch:Compiled", ("cpu", "cuda")),
    "torch_graph": ("peer_torch:Graphed", ("cuda",)),
    "torch_compile_graph": ("peer_torch:CompiledGraphed", ("cuda",)),
    "jax": ("peer_jax:Jax", ("cpu", "cuda")),
    "pytensor": ("peer_pytensor:PyTensor", ("cpu",)),
    "sklearn": ("peer_sklearn:Sklearn", ("cpu",)),
    "onnxruntime": ("peer_onnx:Onnx", ("cpu",)),
}
OURS = ("forno", "artifact", "estimator")
ESTIMATORS = ("estimator", "sklearn")
# Large temporaries would otherwise fault their pages in anew at each call, or not, by the luck of the heap.
KEEPING_FREED_MEMORY = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
CACHE = Path(os.environ.get("PEERS_CACHE") or Path(__file__).with_name(".cache")).resolve()


def is_small(workload: str) -> bool:
    return WORKLOADS[workload].is_perceptron and WORKLOADS[workload].flops < SMALL_FLOPS


def variants(peer: str, workload: str, device: str) -> list[str]:
    """The ways of writing `workload` for `peer` that are worth trying. `first` uses the first."""
    small = is_small(workload)
    if peer in ESTIMATORS and not (WORKLOADS[workload].is_perceptron and workload != "xor") and workload != "text":
        return []
    if peer in OURS:
        return ["sparse" if workload == "text" else "plain"]
    if not peer.startswith(WORKLOADS[workload].peers or ""):
        return []
    if workload == "burgers":
        return ["forward", "reverse"]
    if (peer, workload) == ("pytensor", "cnn"):
        return []
    if (peer, device) == ("jax", "cuda"):
        special = {
            "text": ["sparse", "sparse+graph", "dense+graph"],
            "lstm": ["plain", "unroll+graph", "cudnn"],
        }
        return special.get(workload, ["plain", "graph"])
    if workload == "text":
        return ["sparse", "dense"]
    if peer == "jax" and WORKLOADS[workload].kind not in ("xor", "toy", *GATES):
        return ["loop"] if workload == "cnn" else ["plain", "loop"]
    if len(WORKLOADS[workload].shape) == 3 and peer.startswith("torch"):
        return ["nhwc", "nchw"]
    if small and peer == "pytensor":
        return ["plain", "scan"]
    if small and (peer, device) == ("torch_compile", "cpu"):
        return ["plain", "cpp"]
    return ["plain"]


def supports(peer: str, workload: str, variant: str, mode: str) -> bool:
    if variant == "scan" or (variant == "loop" and workload != "cnn"):  # its other modes are the plain variant's
        return mode == "epoch"
    if workload == "burgers":
        return mode == "step"
    if mode == "predict":
        return WORKLOADS[workload].batch > 1
    return mode == "predict1" or (peer != "onnxruntime" and (mode == "epoch" or peer not in ESTIMATORS))


@dataclass(frozen=True)
class Job:
    device: str
    workload: str
    peer: str
    variant: str
    threads: int
    precision: str
    modes: tuple[str, ...]

    @property
    def cache(self) -> Path:
        return CACHE / self.device / self.peer


class Worker:
    """A worker.py process. It is killed if it stays silent for `timeout` seconds."""

    def __init__(self, job: Job, cache: Path, peers_python: str, seconds: float, timeout: float) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        env = {
            **{f"{lib}_NUM_THREADS": str(job.threads) for lib in ("FORNO", "OMP", "MKL", "OPENBLAS")},
            "FORNO_CACHE_DIR": str(cache / "forno"),
            "TMPDIR": str(cache),  # torch.compile keeps its caches there
            "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
            "CUDA_CACHE_PATH": str(cache / "cuda"),
            "NUMBA_CACHE_DIR": str(cache / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={cache / 'pytensor'}",
            "JAX_PLATFORMS": job.device,
            "JAX_COMPILATION_CACHE_DIR": str(cache / "jax"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        env |= KEEPING_FREED_MEMORY if job.device == "cpu" else {}
        spec = asdict(job) | {"entry": PEERS[job.peer][0], "seconds": seconds}
        script = str(Path(__file__).with_name("worker.py"))
        python = sys.executable if job.peer in OURS else peers_python
        self.job = job
        self.process = subprocess.Popen(
            [python, script, json.dumps(spec | {"started": time.time()})],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | env,
        )  # fmt: skip
        if job.device == "cpu" and hasattr(os, "sched_setaffinity"):  # XLA sizes its pool by it
            os.sched_setaffinity(self.process.pid, sorted(os.sched_getaffinity(0))[-job.threads :])
        self.timeout = timeout

    def receive(self) -> str | None:
        timer = threading.Timer(self.timeout, self.process.kill)
        timer.daemon = True
        timer.start()
        message = next((line[1:] for line in self.process.stdout if line.startswith("@")), None)
        timer.cancel()
        return message

    def rows(self) -> list[Row]:
        with suppress(BrokenPipeError):
            os.write(self.process.stdin.fileno(), b"\n")
        failed = [{"mode": mode, "error": "crashed or timed out"} for mode in self.job.modes]
        rows = json.loads(message) if (message := self.receive()) else failed
        labels = {key: value for key, value in asdict(self.job).items() if key != "modes"}
        return [labels | row for row in rows]


def run_together(workers: list[Worker]) -> Iterator[Row]:
    """Let all the workers compile, then time them one at a time."""
    for worker in workers:
        worker.receive()
    for worker in workers:
        yield from worker.rows()
    for worker in workers:
        worker.process.stdin.close()
    for worker in workers:
        worker.process.wait()


def with_peak(row: Row) -> Row:
    """Add to a perceptron's timed training step in forno the peak rate of the cores that it had."""
    if (
        row["peer"] == "forno"
        and row["mode"] in ("step", "epoch")
        and "us" in row
        and WORKLOADS[row["workload"]].is_perceptron
    ):
        from peak import peak_flops  # here, since it needs forno, which the peers' environment lacks

        row["peak_gflops"] = round(peak_flops(WORKLOADS[row["workload"]].dtype, row["threads"]) / 1e9, 1)
    return row


def write_bytecode() -> None:
    """Give forno's checkout the bytecode that pip gave the peers, even if PYTHONDONTWRITEBYTECODE is set."""
    for folder in ("api", "codegen", "dsl", "runtime"):
        compileall.compile_dir(Path(__file__).resolve().parents[1] / folder, quiet=1)


def measure(
    *,
    device: str,
    workloads: Sequence[str],
    modes: Sequence[str],
    peers: Sequence[str],
    peers_python: str,
    threads: Sequence[int],
    precisions: Sequence[str],
    only: Sequence[str],
    seconds: float,
    jobs: int,
    timeout: float,
) -> Iterator[Row]:
    """One row per workload, mode, peer, variant, thread count and precision."""
    counts = threads or (sorted({1, cores()}) if device == "cpu" else [min(cores(), 8)])
    queue, starts = [], []
    for workload, peer in product(workloads, peers):
        if device not in PEERS[peer][1]:
            continue
        names = [v for v in variants(peer, workload, device) if peer in OURS or not only or v in only]
        if "first" in modes and peer != "artifact" and names and supports(peer, workload, names[0], "step"):
            starts.append(Job(device, workload, peer, names[0], max(counts), "fp32", ()))
        # A peer gets its best thread count, and forno its default, or just in time each that is asked for.
        own_counts = counts[-1:] if peer in OURS and (peer != "forno" or not threads) else counts
        for variant, count, precision in product(names, own_counts, precisions):
            wanted = tuple(m for m in MODES if m in modes and supports(peer, workload, variant, m))
            if wanted and (precision == "fp32" or (device == "cuda" and not is_small(workload))):
                queue.append(Job(device, workload, peer, variant, count, precision, wanted))
    settings = (peers_python, seconds, timeout)
    for start in range(0, len(queue), jobs):
        rows = list(run_together([Worker(job, job.cache, *settings) for job in queue[start : start + jobs]]))
        yield from map(with_peak, rows)
    if starts:
        write_bytecode()
    for job in starts:  # last, when the system has each library's files in memory
        with tempfile.TemporaryDirectory() as empty:
            for mode in STARTS:
                yield from run_together([Worker(replace(job, modes=(mode,)), Path(empty), *settings)])


def cores() -> int:
    return os.process_cpu_count() or 1
