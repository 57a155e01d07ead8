"""Time forno beside its peers. See README.md."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from jobs import MODES, OURS, PEERS, Row, measure
from report import cross_check, fastest, tables
from workloads import GROUPS, WORKLOADS


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--workload", nargs="+", choices=[*WORKLOADS, *GROUPS], default=["reference"])
    add("--mode", nargs="+", choices=[*MODES, "first", "all"], default=["all"])
    add("--peer", nargs="+", choices=[*PEERS, "all"], default=["all"])
    add("--peers-python", default=str(Path(__file__).resolve().parents[1] / ".venv-peers/bin/python"))
    add("--variant", nargs="+", default=(), help="try only these variants of the peers")
    add("--threads", nargs="+", type=int, default=(), help="default on the CPU: all cores, and 1 for the peers too")
    add("--precision", nargs="+", choices=["fp32", "tf32"], default=["fp32"])
    add("--seconds", type=float, default=2.0, help="timing budget per cell")
    add("--jobs", type=int, default=1, help="workers that compile together; timing stays serial")
    add("--timeout", type=float, default=600.0, help="seconds for a worker to compile, or to time")
    add("--log", type=Path, help="append each row to this JSON Lines file as it comes")
    add("--load", type=Path, nargs="+", help="report on earlier logs instead of measuring")
    add("--json", action="store_true", help='print {"fastest": ..., "rows": ...}')
    args = parser.parse_args()
    args.workload = list(dict.fromkeys(name for each in args.workload for name in GROUPS.get(each, [each])))
    args.mode = (*MODES, "first") if "all" in args.mode else args.mode
    args.peer = tuple(PEERS) if "all" in args.peer else args.peer
    if not args.load and not set(args.peer) <= set(OURS) and not shutil.which(args.peers_python):
        parser.error(f"no Python at {args.peers_python}: run `make benchmark`, or give --peers-python or --peer forno")
    return args


def loaded(args: argparse.Namespace) -> Iterator[Row]:
    for row in (json.loads(line) for path in args.load for line in path.read_text().splitlines()):
        selected = row["workload"] in args.workload and row["mode"].split("_")[0] in args.mode
        if selected and row["device"] == args.device and row["peer"] in args.peer:
            yield row


def measured(args: argparse.Namespace) -> Iterator[Row]:
    for row in measure(
        device=args.device,
        workloads=args.workload,
        modes=args.mode,
        peers=args.peer,
        peers_python=args.peers_python,
        threads=args.threads,
        precisions=args.precision,
        only=args.variant,
        seconds=args.seconds,
        jobs=args.jobs,
        timeout=args.timeout,
    ):
        print(*(f"{key}={value}" for key, value in row.items() if key != "check"), file=sys.stderr)
        if args.log:
            with args.log.open("a") as log:
                print(json.dumps(row), file=log)
        yield row


def main() -> int:
    args = arguments()
    rows = list(loaded(args) if args.load else measured(args))
    cross_check(rows)
    best = fastest(row for row in rows if row["peer"] not in OURS)
    print(json.dumps({"fastest": best, "rows": rows}) if args.json else tables(rows))
    return 0 if rows and all("us" in row for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
