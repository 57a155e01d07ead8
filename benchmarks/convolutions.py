"""Time convolutions of extreme shapes, and both their gradients, beside PyTorch. See README.md."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

ROLES = ("output", "image", "filters")  # the gradient to the image is also a transposed convolution
LIMIT = 2  # times PyTorch's time or memory
SMALLEST_MEMORY = 4 << 20  # bytes; less than this is the allocator's noise


class Case(NamedTuple):
    image: tuple[int, ...]
    filters: tuple[int, ...]
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1

    @property
    def output(self) -> tuple[int, ...]:
        sides = zip(self.image[2:], self.filters[2:], strict=True)
        lengths = (
            (side + 2 * self.padding - self.dilation * (size - 1) - 1) // self.stride + 1 for side, size in sides
        )
        return (self.image[0], self.filters[0], *lengths)


CASES = {
    "sentence": Case((10, 1, 64, 300), (100, 1, 3, 300)),
    "whole_image": Case((32, 64, 7, 7), (256, 64, 7, 7)),
    "large_kernel": Case((4, 1, 128, 128), (1, 1, 31, 31), padding=15),
    "one_to_one": Case((8, 1, 256, 256), (1, 1, 3, 3), padding=1),
    "three_to_three": Case((8, 3, 128, 128), (3, 3, 5, 5), padding=2),
    "to_one_channel": Case((4, 32, 96, 96), (1, 32, 3, 3), padding=1),
    "stem": Case((4, 3, 224, 224), (64, 3, 7, 7), stride=2, padding=3),
    "alexnet_stem": Case((4, 3, 227, 227), (96, 3, 11, 11), stride=4),
    "patches": Case((4, 3, 224, 224), (192, 3, 16, 16), stride=16),
    "skipping": Case((8, 64, 56, 56), (128, 64, 1, 1), stride=4),
    "upsampling": Case((16, 64, 32, 32), (128, 64, 4, 4), stride=2, padding=1),
    "dilated": Case((2, 64, 33, 33), (64, 64, 3, 3), padding=18, dilation=18),
    "dilated_strided": Case((4, 32, 64, 64), (32, 32, 3, 3), stride=2, padding=4, dilation=4),
    "grouped": Case((8, 128, 28, 28), (128, 4, 3, 3), padding=1, groups=32),
    "depthwise": Case((8, 96, 56, 56), (96, 1, 7, 7), padding=3, groups=96),
    "depthwise_strided": Case((8, 96, 56, 56), (96, 1, 3, 3), stride=2, padding=1, groups=96),
    "audio": Case((4, 1, 32000), (64, 1, 400), stride=160),
    "dilated_audio": Case((4, 32, 8192), (32, 32, 2), dilation=512),
    "volume": Case((1, 32, 24, 24, 24), (32, 32, 3, 3, 3), padding=1),
    "video_stem": Case((1, 3, 16, 64, 64), (32, 3, 3, 7, 7), stride=2, padding=1),
    "vgg": Case((1, 128, 112, 112), (128, 128, 3, 3), padding=1),
    "unet": Case((1, 64, 140, 140), (64, 64, 3, 3)),
}


def with_forno(case: Case, role: str, image: np.ndarray, filters: np.ndarray, slope: np.ndarray) -> Callable:
    import forno
    import forno.tensor as T

    x, g, w = *(T.TensorType("float32", [False] * image.ndim)() for _ in range(2)), forno.shared(filters)
    y = T.nnet.convolve(x, w, case.stride, case.padding, case.dilation, case.groups, flip=False)
    result = y if role == "output" else forno.grad(None, x if role == "image" else w, known_grads={y: g})
    function = forno.function([x, g], result, on_unused_input="ignore")
    return lambda: function(image, slope)


def with_torch(case: Case, role: str, image: np.ndarray, filters: np.ndarray, slope: np.ndarray) -> Callable:
    import torch

    x, w, g = map(torch.from_numpy, (image, filters, slope))
    rank = image.ndim - 2
    options = ([case.stride] * rank, [case.padding] * rank, [case.dilation] * rank, False, [0] * rank, case.groups)
    if role == "output":
        return lambda: torch.ops.aten.convolution(x, w, None, *options).numpy()
    wanted = [role == "image", role == "filters", False]
    return lambda: torch.ops.aten.convolution_backward(g, x, w, None, *options, wanted)[wanted.index(True)].numpy()


def resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(system: str, quantity: str, name: str, role: str, seconds: float) -> tuple[float, float]:
    """The seconds of the fastest call, or the most bytes in use, operands included; and the norm of the result."""
    case, rng = CASES[name], np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in (case.image, case.filters, case.output)]
    make = {"forno": with_forno, "torch": with_torch}[system]
    call = make(case, role, *arrays)
    norm = float(np.linalg.norm(call()))
    if quantity == "memory":  # a second function needs no compiler, whose memory would count
        Path("/proc/self/clear_refs").write_text("5")
        before = resident_bytes("VmRSS")
        make(case, role, *arrays)()
        return resident_bytes("VmHWM") - before + sum(each.nbytes for each in arrays), norm
    times = []
    while sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times), norm


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--quantity", choices=["time", "memory"], default="time")
    parser.add_argument("--seconds", type=float, default=0.3, help="timing budget per cell")
    parser.add_argument("--peers-python", default=str(Path(__file__).resolve().parents[1] / ".venv-peers/bin/python"))
    parser.add_argument("--worker", choices=["forno", "torch"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    cells = [(name, role) for name in args.cases or CASES for role in ROLES]
    if args.worker:
        print(json.dumps([measure(args.worker, args.quantity, *cell, args.seconds) for cell in cells]))
        return 0

    # With this setting, freed memory goes back to the system, so that the resident size shows what is in use.
    environment = os.environ | ({"MALLOC_MMAP_THRESHOLD_": "65536"} if args.quantity == "memory" else {})
    ours, theirs = (
        json.loads(subprocess.check_output([python, __file__, *sys.argv[1:], "--worker", system], env=environment))
        for python, system in ((sys.executable, "forno"), (args.peers_python, "torch"))
    )
    unit, scale, floor = ("ms", 1e3, 0) if args.quantity == "time" else ("MB", 1e-6, SMALLEST_MEMORY)
    print(f"| case | result | forno, {unit} | PyTorch, {unit} | PyTorch / forno |\n| --- | --- | ---: | ---: | ---: |")
    failures = 0
    for (name, role), (mine, my_norm), (other, other_norm) in zip(cells, ours, theirs, strict=True):
        remark = " (a cliff)" * (mine > LIMIT * max(other, floor)) + " (differs)" * (
            abs(my_norm / other_norm - 1) > 1e-3
        )
        print(f"| {name} | {role} | {mine * scale:.2f} | {other * scale:.2f} | {other / mine:.2f}x{remark} |")
        failures += bool(remark)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
