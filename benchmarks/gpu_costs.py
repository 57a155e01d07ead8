"""Times many schedules of single ops on a GPU, beside the cost model's estimates. See README.md."""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import forno
import forno.tensor as T
from forno.codegen.build import VariableState
from forno.codegen.compiler import Compiler
from forno.codegen.cuda.backend import CudaBackend
from forno.codegen.cuda.schedule import grouping, threads, tiling
from forno.dsl.computation import Computation
from forno.jit.cuda import device_named
from forno.runtime.cuda.program import Launch

REPEATS = 20  # of a program within one graph, so that starting the graph does not count
Case = tuple[Callable[..., Any], list[tuple[int, ...]]]


def matmul(m: int, n: int, k: int, transposed: str = "") -> Case:
    shapes = [(k, m) if "a" in transposed else (m, k), (n, k) if "b" in transposed else (k, n)]
    return lambda a, b: T.tanh((a.T if "a" in transposed else a) @ (b.T if "b" in transposed else b)), shapes


def convolution(batch: int, channels: int, size: int, filters: int, width: int, gradient: bool = False) -> Case:
    """With `gradient`, that of the filters. `tanh` makes the operands temporaries, whose layout is free."""

    def build(x: Any, w: Any, slopes: Any) -> Any:
        y = T.nnet.conv2d(T.tanh(x), w)
        return forno.grad(None, w, known_grads={y: T.tanh(slopes)}) if gradient else y

    result = (batch, filters, size - width + 1, size - width + 1)
    return build, [(batch, channels, size, size), (filters, channels, width, width), result]


def total(rows: int, columns: int, axis: int | None) -> Case:
    return lambda x: x.sum(axis), [(rows, columns)]


CASES = {
    f"{make.__name__}{sizes}": make(*sizes)
    for make, sizes in [
        *((matmul, each) for each in [(512, 512, 768), (512, 512, 512, "b"), (768, 512, 512, "a"), (512, 10, 500)]),
        *((matmul, each) for each in [(24, 64, 800), (800, 64, 24, "a"), (128, 256, 512), (128, 128, 3072, "a")]),
        *((matmul, each) for each in [(2048, 2048, 2048), (8192, 256, 128), (333, 1021, 509), (1, 1024, 1024)]),
        *((convolution, each) for each in [(128, 32, 12, 32, 5), (128, 32, 12, 32, 5, True), (128, 1, 28, 32, 5)]),
        *((convolution, each) for each in [(128, 1, 28, 32, 5, True), (32, 64, 30, 64, 3)]),
        *((total, each) for each in [(512, 512, 0), (128, 10, 0), (3072, 128, 0), (4096, 1000, 1), (4096, 4096, None)]),
    ]
}


@cache
def compiler_of(case: str, backend: CudaBackend) -> Compiler[Any]:
    build, shapes = CASES[case]
    operands = [forno.shared(np.broadcast_to(np.float32(0), shape)) for shape in shapes]
    return Compiler(Computation((), (build(*operands),), ()), backend)


def states(compiler: Compiler[Any]) -> list[VariableState]:
    return [VariableState(each.storage.shape, None, None) for each in compiler.variables]


def label(schedule: Any) -> str:
    if isinstance(schedule, threads.ThreadMapping):
        return f"team {schedule.team} adjacent {schedule.adjacent} parts {schedule.parts}"
    sides = " ".join(f"{side.warps}x{side.warp_length}" for side in (schedule.left, schedule.right))
    return f"{schedule.method} {sides} layers {schedule.layers} parts {schedule.parts}"


def plan_with(compiler: Compiler[Any], chosen: str | None, found: dict[str, float]) -> Any:
    """The plan in which the op has the schedule labelled `chosen`. `found` gets the estimates of all candidates."""

    def pick(nest: Any, context: Any, may_split: bool) -> Any:
        if not (may_split and nest.reductions):
            return threads.best_mapping(nest, context, may_split)
        candidates = [*threads.mappings(nest, context, False, None, True, ())]
        candidates += tiling.tilings(nest, context) if nest.is_matmul else ()
        found.update({label(each): each.cycles for each in candidates})
        return min(candidates, key=lambda each: (label(each) != chosen, each.cycles))

    with patch.multiple(grouping, best_mapping=pick, best_tiling=lambda *_: None, joint_mappings=lambda *_: []):
        return compiler.plan([], states(compiler))


def sample(compiler: Compiler[Any], count: int) -> list[str]:
    """The candidates that are estimated to be best, and as many again at random from those that are not hopeless."""
    plan_with(compiler, None, found := {})
    best, *others = sorted(found, key=found.__getitem__)
    rest = [each for each in others[count // 3 :] if found[each] < 3 * found[best] + 3000]
    return [best, *others[: count // 3], *random.Random(0).sample(rest, min(len(rest), count))][:count]


@cache
def random_bytes(device: Any, size: int, _number: int) -> Any:
    return device.holding(np.random.default_rng(0).random(size // 4 + 4, np.float32))


def graph_of(device: Any, compiler: Compiler[Any], plan: Any) -> Any:
    program, shapes = plan.program("costs"), [each.shape for each in states(compiler)]
    call = program.planner(shapes, {})
    sizes = [4 * int(np.prod(shape)) for shape in (*shapes, *[()] * len(program.constants), *call.results)]
    sizes += [8, 24, *call.slot_bytes]
    spans = [random_bytes(device, size, number).span(size) for number, size in enumerate(sizes)]
    launches = [Launch(*each) for each in call.launches(program.kernels, spans, spans[-len(call.slot_bytes) :], None)]
    return device.graph(launches * REPEATS, [[], *([number] for number in range(len(launches) * REPEATS - 1))])


def microseconds(device: Any, graph: Any) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        graph.start()
        graph.start()
        device.wait()
        times.append(time.perf_counter() - start)
    return min(times) / (2 * REPEATS) * 1e6


def work(args: argparse.Namespace, share: int, compiled: Any, lock: Any, rows: Any) -> None:
    """Compile beside the other processes, and then time alone."""
    device, deadline, ready = device_named(args.device), time.monotonic() + args.seconds, []
    with ExitStack() as stack:
        stack.callback(compiled.wait)
        with device:
            compilers = {case: compiler_of(case, CudaBackend("float32", card=device.card)) for case in args.case}
            samples = {case: sample(compiler, args.count) for case, compiler in compilers.items()}
            jobs = [(case, each[n]) for n in range(args.count) for case, each in samples.items() if n < len(each)]
            for case, chosen in jobs[share :: args.jobs]:
                if time.monotonic() < deadline:
                    plan = plan_with(compilers[case], chosen, {})
                    row = {"case": case, "schedule": chosen, "cycles": round(sum(x.cycles for x in plan.groups))}
                    ready.append((row, graph_of(device, compilers[case], plan)))
    with lock, device:
        rows.extend([row | {"us": round(microseconds(device, graph), 2)} for row, graph in ready])


def summary(rows: list[dict[str, Any]]) -> Iterator[str]:
    yield f"{'op':40} {'tried':>5} {'chosen us':>9} {'best us':>9} {'cycles/us':>9}  best schedule"
    losses = []
    for case in CASES:
        if own := [row for row in rows if row["case"] == case]:
            chosen, best = (min(own, key=lambda row, key=key: row[key]) for key in ("cycles", "us"))
            rate = statistics.median(row["cycles"] / row["us"] for row in own)
            losses.append(chosen["us"] / best["us"])
            yield f"{case:40} {len(own):5} {chosen['us']:9.2f} {best['us']:9.2f} {rate:9.0f}  {best['schedule']}"
    yield f"The chosen schedule takes {statistics.geometric_mean(losses):.2f} times the best one's time."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    parser.add_argument("--count", type=int, default=30, help="schedules to try for each op")
    parser.add_argument("--seconds", type=float, default=45, help="after which no more are compiled")
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--log", type=Path, help="write each row to this JSON Lines file")
    args, context = parser.parse_args(), multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        shared = context.Barrier(args.jobs), context.Lock(), manager.list()
        workers = [context.Process(target=work, args=(args, share, *shared)) for share in range(args.jobs)]
        for step in (context.Process.start, context.Process.join):
            for worker in workers:
                step(worker)
        rows = list(shared[2])
    if args.log:
        args.log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    print(*summary(rows), sep="\n")
    raise SystemExit(any(worker.exitcode for worker in workers))


if __name__ == "__main__":
    main()
