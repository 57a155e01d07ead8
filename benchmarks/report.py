"""From measured rows to tables, and the check that forno computed what its peers did."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable

from jobs import ESTIMATORS, MODES, OURS, PEERS, Row
from workloads import WORKLOADS

TOLERANCE = 1e-3  # ten steps from the same weights on the same batch differ only by rounding
EPOCH_TOLERANCE = 0.1  # each system shuffles in its own way
DROPOUT_TOLERANCE = 0.05  # and draws its own masks


def contest(row: Row) -> tuple[str, str, bool]:
    """Estimators draw their own weights and check their input, so forno's is compared with scikit-learn's alone."""
    return row["workload"], row["mode"], row["peer"] in ESTIMATORS


def agree(ours: Row, theirs: Row) -> bool:
    if ours["mode"] == "epoch":  # the last value follows as many epochs as there was time for
        return math.isclose(ours["check"][0], theirs["check"][0], rel_tol=EPOCH_TOLERANCE)
    tolerance = DROPOUT_TOLERANCE if ours["workload"] == "cnn" and "predict" not in ours["mode"] else TOLERANCE
    return all(math.isclose(a, b, rel_tol=tolerance) for a, b in zip(ours["check"], theirs["check"], strict=True))


def cross_check(rows: list[Row]) -> None:
    """Turn into errors those of forno's timings whose losses or predictions differ from a peer's."""
    timed = [row for row in rows if "us" in row and row["precision"] == "fp32"]
    witnesses = [row for row in timed if row["peer"] not in OURS]
    for ours in (row for row in timed if row["peer"] in OURS):
        for theirs in witnesses:
            if contest(ours) == contest(theirs) and not agree(ours, theirs):
                ours["error"] = f"got {ours['check']}, but {theirs['peer']} got {theirs['check']}"
                del ours["us"]
                break


def fastest(rows: Iterable[Row]) -> dict[str, dict[str, Row]]:
    """{workload: {mode: fastest row}}. With TF32 rows, `<mode>_tf32` is the fastest of all."""
    best: dict[str, dict[str, Row]] = {}
    timed = sorted((row for row in rows if "us" in row), key=lambda row: row["us"])
    tf32 = {(row["workload"], row["mode"]) for row in timed if row["precision"] == "tf32"}
    for row in timed:
        cells = best.setdefault(row["workload"], {})
        if row["precision"] == "fp32":
            cells.setdefault(row["mode"], row)
        if (row["workload"], row["mode"]) in tf32:
            cells.setdefault(row["mode"] + "_tf32", row)
    return best


def figure(value: float) -> str:
    """Three significant digits, or all the whole ones."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def peak_share(row: Row) -> str:
    gflops = WORKLOADS[row["workload"]].flops / row["us"] / 1e3
    return f"{gflops / row['peak_gflops']:.0%} of {figure(row['peak_gflops'])} GFLOP/s"


def cells(mode: str, best: dict[str, Row]) -> dict[str, str]:
    """One line of a table, by heading, from each peer's best row."""
    scale = 1e6 if mode.startswith("first") else 1
    line = {peer: figure(row["us"] / scale) for peer, row in best.items()}
    ours = best.get("forno")
    rival = min((peer for peer in best if peer not in OURS), key=lambda peer: best[peer]["us"], default=None)
    if rival:
        line[rival] = f"**{line[rival]}**"
    if ours and rival:
        line["ratio"] = figure(best[rival]["us"] / ours["us"]) + "x"
    if ours and "peak_gflops" in ours:
        line["FMA peak"] = peak_share(ours)
    return line


def summary(rows: list[Row]) -> list[str]:
    """A table of each interface's ratios to the fastest peer that has no more threads."""
    timed = [row for row in rows if "us" in row and row["precision"] == "fp32" and row["mode"] in MODES]
    ratios: dict[tuple[str, str, int], dict[str, float]] = {}
    for ours in (row for row in timed if row["peer"] in OURS):
        rivals = (x for x in timed if x["peer"] not in OURS and x["threads"] <= ours["threads"])
        if times := [row["us"] for row in rivals if contest(row) == contest(ours)]:
            by_workload = ratios.setdefault((ours["peer"], ours["mode"], ours["threads"]), {})
            by_workload[ours["workload"]] = min(times) / ours["us"]
    lines = [
        "| interface | mode | threads | cases | geometric mean | least |",
        "| --- | --- |" + " ---: |" * 3 + " --- |",
    ]
    for (peer, mode, threads), found in ratios.items():
        mean, worst = statistics.geometric_mean(found.values()), min(found, key=found.get)
        lines.append(f"| {peer} | {mode} | {threads} | {len(found)} | {mean:.2f}x | {found[worst]:.2f}x `{worst}` |")
    return [*lines, ""] if ratios else []


def tables(rows: list[Row]) -> str:
    """A Markdown table per mode: each one's best time, the fastest peer's in bold, and its ratio to forno's."""
    own = {peer: fastest(row for row in rows if row["peer"] == peer) for peer in PEERS}
    text = []
    for mode in (*MODES, *(m + "_tf32" for m in MODES), "first_cold", "first_warm"):
        lines = {}
        for workload in WORKLOADS:
            if best := {peer: own[peer][workload][mode] for peer in PEERS if mode in own[peer].get(workload, {})}:
                lines[workload] = cells(mode, best)
        headings = [name for name in (*PEERS, "ratio", "FMA peak") if any(name in line for line in lines.values())]
        if headings:
            text.append(f"| {mode}, {'s' if mode.startswith('first') else 'µs'} | {' | '.join(headings)} |")
            text.append("| --- |" + " ---: |" * len(headings))
            for workload, line in lines.items():
                text.append(f"| {workload} | {' | '.join(line.get(name, '-') for name in headings)} |")
            text.append("")
    text += summary(rows)
    for row in (row for row in rows if "error" in row):
        text.append(f"FAILED: {row['peer']} ({row['variant']}), {row['workload']}, {row['mode']}: {row['error']}")
    return "\n".join(text)
