"""One system on one public model, in a process of its own. Started by pretrained.py, for which it prints a row."""

from __future__ import annotations

import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import onnx

from pretrained_cases import MODELS
from worker import measure

Run = Callable[..., list[np.ndarray]]  # the file's inputs -> its outputs


class Job(NamedTuple):
    system: str
    path: Path
    threads: int
    shape: tuple[int, ...]
    precision: str


def example(job: Job, seed: int = 0) -> list[np.ndarray]:
    """Inputs for the file. Those with seed 1 calibrate int8, so that its error is measured on others."""
    rng, shape = np.random.default_rng(seed), job.shape
    if len(shape) == 2:  # tokens, and perhaps a mask and token types
        arrays = [rng.integers(1000, 20000, shape), np.ones(shape, np.int64), np.zeros(shape, np.int64)]
    else:
        arrays = [rng.standard_normal(shape, np.float32)]
    return arrays[: len(input_names(job.path))]


def imported(job: Job) -> Any:
    import forno

    shapes = dict.fromkeys(input_names(job.path), job.shape) if job.system == "forno_fixed" else None
    return forno.import_onnx(job.path, shapes=shapes)


def with_forno(job: Job) -> Run:
    import forno

    model = imported(job)
    if job.precision == "int8":
        return forno.quantize(forno.function(model.inputs, model.outputs[:1]), *example(job, 1))
    return forno.function(model.inputs, model.outputs, precision=job.precision)


def with_onnxruntime(job: Job) -> Run:
    import onnxruntime

    options, names = onnxruntime.SessionOptions(), input_names(job.path)
    options.intra_op_num_threads = job.threads
    path = quantized_by_onnxruntime(job) if job.precision == "int8" else job.path
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def quantized_by_onnxruntime(job: Job) -> Path:
    """As its documentation advises: statically for a convolutional network, and dynamically for a transformer."""
    from onnxruntime import quantization

    if not (path := job.path.with_suffix(".int8.onnx")).exists():
        if "net" in job.path.stem:
            samples = iter([dict(zip(input_names(job.path), example(job, 1), strict=True))])
            reader = SimpleNamespace(get_next=lambda: next(samples, None))
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(job.path, path, reader, activation_type=unsigned, per_channel=True)
        else:
            quantization.quantize_dynamic(job.path, path, op_types_to_quantize=["MatMul"], per_channel=True)
    return path


def with_openvino(job: Job) -> Run:
    import openvino

    core = openvino.Core()
    model = core.read_model(job.path)
    if job.path.stem != "distilgpt2":  # it runs fixed sizes faster than free ones
        model.reshape({name: list(job.shape) for name in input_names(job.path)})
    hint = {"float32": "f32", "bfloat16": "bf16"}[job.precision]
    settings = {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": job.threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda *arrays: list(request.infer(arrays, share_inputs=True).values())


RUNNERS = {"forno": with_forno, "forno_fixed": with_forno, "onnxruntime": with_onnxruntime, "openvino": with_openvino}


def input_names(path: Path) -> list[str]:
    return [each.name for each in onnx.load(path).graph.input]


def prediction(job: Job) -> Callable[[], np.ndarray]:
    run, arrays = RUNNERS[job.system](job), example(job)
    return lambda: run(*arrays)[0]


def fine_tuning(job: Job) -> Callable[[], float]:
    """A step of Adam on all weights, with no dropout and fixed statistics. It returns the loss."""
    arrays = example(job)
    if job.system != "transformers":
        import forno

        model = imported(job)
        loss = (model.outputs[0] ** 2).mean()
        updates = forno.updates.adam(loss, model.params.values(), 1e-5)
        train = forno.function(model.inputs, loss, updates=updates, precision=job.precision)
        return lambda: float(train(*arrays))

    import torch
    import transformers

    torch.set_num_threads(job.threads)
    if job.path.stem == "minilm":
        module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    else:
        module = transformers.AutoModelForImageClassification.from_pretrained(MODELS[job.path.stem])
        module.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(module.eval().parameters(), 1e-5, fused=True)
    tensors = [torch.from_numpy(each) for each in arrays]

    def step() -> float:
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=job.precision == "bfloat16"):
            loss = (module(*tensors)[0].float() ** 2).mean()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def generation(job: Job) -> Callable[[], np.ndarray]:
    """Greedy decoding of a fixed number of tokens after a prompt."""
    system, path, threads, shape, precision = job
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
        best, rounding = scores.argmax(axis=1, keepdims=True), "float32" if precision == "int8" else precision
        next_token = forno.function([new], best, updates=updates, precision=rounding)
        next_token = forno.quantize(next_token) if precision == "int8" else next_token
        restart = cache.reset
    else:
        run, past = RUNNERS[system](job), []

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


def main(
    system: str, path: str, threads: int, shape: list[int], precision: str, trains: bool, seconds: float, result: str
) -> None:
    make = fine_tuning if trains else generation if Path(path).stem == "distilgpt2" else prediction
    call = make(Job(system, Path(path), threads, tuple(shape), precision))
    np.save(result, call())
    print(statistics.median(measure(call, [()], seconds)[0]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
