"""Time public models, imported from ONNX, beside ONNX Runtime, OpenVINO and transformers. See README.md."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from jobs import CACHE, KEEPING_FREED_MEMORY, cores
from pretrained_cases import FINE_TUNED, SHAPES

HERE = Path(__file__).resolve().parent
OURS, PEERS = ("forno", "forno_fixed"), ("onnxruntime", "openvino", "transformers")
NARROW_PEERS = {"bfloat16": "openvino", "int8": "onnxruntime"}
LARGEST_ERROR = 1e-4  # from ONNX Runtime's result, as a share of its norm


def model_file(name: str, python: str) -> Path | None:
    (folder := CACHE / "pretrained").mkdir(parents=True, exist_ok=True)
    if not (path := folder / f"{name}.onnx").exists():
        subprocess.run([python, HERE / "pretrained_files.py", name, folder], stdout=sys.stderr, check=False)
    return path if path.exists() else None


def timed(
    system: str, path: Path, shape: tuple[int, ...], args: argparse.Namespace, precision: str = "float32"
) -> tuple[float, np.ndarray] | None:
    """The seconds that a call takes, and its result."""
    with tempfile.TemporaryDirectory() as folder:
        job = {"system": system, "path": str(path), "threads": args.threads, "shape": shape, "seconds": args.seconds}
        job |= {"precision": precision, "trains": args.fine_tune}
        job["result"] = result = os.path.join(folder, "result.npy")
        env = os.environ | KEEPING_FREED_MEMORY | {"FORNO_NUM_THREADS": str(args.threads)}
        command = [sys.executable if system in OURS else args.peers_python, HERE / "pretrained_worker.py"]
        process = subprocess.run([*command, json.dumps(job)], stdout=subprocess.PIPE, env=env, check=False)
        return None if process.returncode else (float(process.stdout.split()[-1]), np.load(result))


def row(name: str, path: Path, shape: tuple[int, ...], args: argparse.Namespace) -> dict[str, float | None]:
    """Each system's milliseconds, or None if it failed or its result was wrong. For generation, those of one token."""
    generates = name == "distilgpt2"
    systems = [each for each in (*OURS, *PEERS) if each != ("forno_fixed" if generates else "transformers")]
    found = {system: timed(system, path, shape, args) for system in systems}
    times: dict[str, float | None] = dict.fromkeys(systems)
    for system, own in found.items():
        if own and (reference := found["onnxruntime"]):
            error = np.linalg.norm(own[1] - reference[1]) / np.linalg.norm(reference[1])
            if error <= (0 if generates else LARGEST_ERROR):
                times[system] = 1000 * own[0] / (shape[1] if generates else 1)
            else:
                print(f"{system} differs from ONNX Runtime by {error:.1e} on {name}", file=sys.stderr)
    return times


def compare_precisions(paths: dict[str, Path | None], args: argparse.Namespace) -> bool:
    """Print forno beside the peer for a precision, with their errors from forno's float32. True if one fails."""
    peer = "transformers" if args.fine_tune else NARROW_PEERS[args.precision]
    print(f"| model | shape | forno, float32 | forno | {peer} | forno's float32 / forno | {peer} / forno |")
    print("| --- | --- |" + " ---: |" * 5)
    failed = False
    for name, path in paths.items():
        for shape in (FINE_TUNED if args.fine_tune else SHAPES)[name]:
            runs = ("forno", "float32"), ("forno", args.precision), (peer, args.precision)
            found = [path and timed(system, path, shape, args, precision) for system, precision in runs]
            if not all(found):
                failed, cells = True, ["failed"]
            else:
                (exact_time, exact), (our_time, _), (peer_time, _) = found
                unit = 1000 / (shape[1] if name == "distilgpt2" else 1)
                cells = [f"{unit * time:.3g}{_error(result, exact)}" for time, result in found]
                cells += [f"{exact_time / our_time:.2f}x", f"{peer_time / our_time:.2f}x"]
            print("|", " | ".join([name, " x ".join(map(str, shape)), *cells]), "|", flush=True)
    return failed


def _error(result: np.ndarray, exact: np.ndarray) -> str:
    """Generated tokens have none, since one that differs changes all that follow."""
    if result is exact or exact.dtype.kind != "f":
        return ""
    return f" ({np.linalg.norm(result - exact) / np.linalg.norm(exact):.2g})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=SHAPES, help="default: all")
    parser.add_argument("--precision", choices=["float32", *NARROW_PEERS], default="float32")
    parser.add_argument("--fine-tune", action="store_true", help="time a step of Adam, beside PyTorch")
    parser.add_argument("--peers-python", default=str(HERE.parent / ".venv-peers/bin/python"))
    parser.add_argument("--threads", type=int, default=cores())
    parser.add_argument("--seconds", type=float, default=2.0, help="timing budget per cell")
    args, failed = parser.parse_args(), False
    names = args.model or list(FINE_TUNED if args.fine_tune else SHAPES)
    if args.fine_tune and (args.precision == "int8" or not FINE_TUNED.keys() >= set(names)):
        parser.error(f"--fine-tune takes {' and '.join(FINE_TUNED)}, in float32 or bfloat16")
    paths = {name: model_file(name, args.peers_python) for name in names}
    if args.fine_tune or args.precision != "float32":
        return compare_precisions(paths, args)
    print("| model | shape |", " | ".join((*OURS, *PEERS)), "| fastest peer / forno |")
    print("| --- | --- |" + " ---: |" * (len(OURS) + len(PEERS) + 1))
    for name, path in paths.items():
        for shape in SHAPES[name]:
            times = row(name, path, shape, args) if path else {"forno": None}
            failed |= None in times.values()
            cells = [f"{time:.3g}" if (time := times.get(x)) else "failed" * (x in times) for x in (*OURS, *PEERS)]
            best, ours = min(filter(None, map(times.get, PEERS)), default=None), times["forno"]
            ratio = f"{best / ours:.2f}x" if best and ours else ""
            print("|", " | ".join([name, " x ".join(map(str, shape)), *cells, ratio]), "|", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
