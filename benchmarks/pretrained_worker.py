"""One system on one public model, in a process of its own. Started by pretrained.py, for which it prints a row."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from pretrained_cases import MODELS
from worker import measure

Run = Callable[..., list[np.ndarray]]  # the file's inputs -> its outputs


def with_forno(path: Path, threads: int, shape: tuple[int, ...] | None = None) -> Run:
    import forno

    model = forno.import_onnx(path, shapes=shape and dict.fromkeys(input_names(path), shape))
    return forno.function(model.inputs, model.outputs)


def with_onnxruntime(path: Path, threads: int) -> Run:
    import onnxruntime

    options, names = onnxruntime.SessionOptions(), input_names(path)
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def with_openvino(path: Path, threads: int, shape: tuple[int, ...] | None = None) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    if shape:  # which it runs faster than free sizes
        model.reshape({name: list(shape) for name in input_names(path)})
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda *arrays: list(request.infer(arrays, share_inputs=True).values())


def input_names(path: Path) -> list[str]:
    return [each.name for each in onnx.load(path).graph.input]


def prediction(system: str, path: Path, threads: int, shape: tuple[int, ...]) -> Callable[[], np.ndarray]:
    rng = np.random.default_rng(0)
    if len(shape) == 2:  # tokens, and perhaps a mask and token types
        arrays = [rng.integers(1000, 20000, shape), np.ones(shape, np.int64), np.zeros(shape, np.int64)]
    else:
        arrays = [rng.standard_normal(shape, np.float32)]
    arrays = arrays[: len(input_names(path))]
    run = {
        "forno": lambda: with_forno(path, threads),
        "forno_fixed": lambda: with_forno(path, threads, shape),
        "onnxruntime": lambda: with_onnxruntime(path, threads),
        "openvino": lambda: with_openvino(path, threads, shape),
    }[system]()
    return lambda: run(*arrays)[0]


def generation(system: str, path: Path, threads: int, shape: tuple[int, ...]) -> Callable[[], np.ndarray]:
    """Greedy decoding of a fixed number of tokens after a prompt."""
    prompt, count = np.random.default_rng(0).integers(1000, 20000, (1, shape[0])), shape[1]
    if system == "transformers":
        import torch
        import transformers

        torch.set_num_threads(threads)
        module = transformers.AutoModelForCausalLM.from_pretrained(MODELS[path.stem])
        options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": -1, "pad_token_id": 0}
        return lambda: module.generate(torch.from_numpy(prompt), **options)[0, shape[0] :].numpy()
    if system == "forno":
        import forno

        cache, new = forno.onnx.KeyValueCache(forno.import_onnx(path), 1024), forno.tensor.lmatrix()
        scores, updates = cache(new)
        next_token = forno.function([new], scores.argmax(axis=1, keepdims=True), updates=updates)
        restart = cache.reset
    else:
        run, past = {"onnxruntime": with_onnxruntime, "openvino": with_openvino}[system](path, threads), []

        def restart() -> None:
            past[:] = [np.zeros((1, 12, 0, 64), np.float32)] * 12

        def next_token(tokens: np.ndarray) -> np.ndarray:
            scores, *past[:] = run(tokens, *past)
            return scores.argmax(axis=1, keepdims=True)

    def generate() -> np.ndarray:
        restart()
        tokens = [prompt]
        for _ in range(count):
            tokens.append(next_token(tokens[-1]))
        return np.concatenate(tokens[1:], axis=None)

    return generate


def main(system: str, path: str, threads: int, shape: list[int], seconds: float, result: str) -> None:
    make = generation if Path(path).stem == "distilgpt2" else prediction
    call = make(system, Path(path), threads, tuple(shape))
    np.save(result, call())
    print(statistics.median(measure(call, [()], seconds)[0]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
