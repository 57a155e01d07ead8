"""forno's WebAssembly in Node, beside TensorFlow.js and onnxruntime-web. All use one thread and the same weights."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
from pathlib import Path

import numpy as np

import forno
import workloads as wl
from peer_forno import UPDATES, Forno
from peer_onnx import Onnx

HERE = Path(__file__).resolve().parent
SYSTEMS = {"step": ("forno", "tfjs-cpu", "tfjs-wasm"), "predict1": ("forno", "onnxruntime-web", "tfjs-wasm")}


def prepare(w: wl.Workload, folder: Path) -> None:
    x, y, scores, loss, params = Forno(w, "", "cpu", 1, "float32").model()
    train = forno.function([x, y], loss, updates=UPDATES[w.update](loss, params, w.lr))
    forno.compile({"train": train, "predict": forno.function([x], scores)}, folder / "net", target="wasm32", quiet=True)
    images, labels = wl.data(w, w.batch)
    (folder / "model.onnx").write_bytes(Onnx(w, "", "cpu", 1, "float32").model((images[:1],)).SerializeToString())
    weights = [each.transpose(2, 3, 1, 0) if each.ndim == 4 else each for each in wl.weights(w)]
    workload = {"shape": w.shape, "activation": w.activation, "update": w.update, "rate": w.lr}
    workload |= {"dropout": 0.5 * (w.kind == "cnn"), "x": images.ravel().tolist(), "y": labels.tolist()}
    workload["weights"] = [{"values": each.ravel().tolist(), "shape": each.shape} for each in weights]
    (folder / "workload.json").write_text(json.dumps(workload))


def report(w: wl.Workload, folder: Path, mode: str) -> None:
    results = {}
    for system in SYSTEMS[mode]:
        process = subprocess.run(
            ["node", HERE / "web/measure.js", folder, system, mode], capture_output=True, text=True
        )
        if process.returncode:
            reason = re.search(r"^\w*Error.*", process.stderr, re.MULTILINE)
            print(f"{w.name:10} {mode:9} {system:16} fails: {reason[0] if reason else process.stderr}", flush=True)
            continue
        results[system] = result = json.loads(process.stdout.splitlines()[-1])
        has_dropout = w.kind == "cnn" and mode == "step"
        np.testing.assert_allclose(result["first"], results["forno"]["first"], rtol=0.1 if has_dropout else 1e-4)
        ratio = result["microseconds"] / results["forno"]["microseconds"]
        print(f"{w.name:10} {mode:9} {system:16} {result['microseconds']:14,.1f} us {ratio:8.1f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", nargs="+", choices=["mlp_small", "cnn"], default=["mlp_small", "cnn"])
    parser.add_argument("--mode", nargs="*", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--no-build", action="store_true", help="time the modules that the last run built")
    options = parser.parse_args()
    for name in options.workload:
        w, folder = wl.WORKLOADS[name], HERE / ".cache/web" / name
        if not options.no_build:
            prepare(w, folder)
        print(f"{name:10} the .wasm file has {(folder / 'net/net.wasm').stat().st_size:,} bytes", flush=True)
        for mode in options.mode:
            report(w, folder, mode)


if __name__ == "__main__":
    main()
