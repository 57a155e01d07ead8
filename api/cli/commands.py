"""The commands `forno compile` and `forno explain`. The compiler is imported only when one of them runs."""

from __future__ import annotations

import argparse
import io
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..aot.c.linking import BuildError
from .model_file import ModelFile, ModelFileError, read_model_file

REPORTED = (ModelFileError, BuildError, MemoryError, OSError, ValueError, TypeError, NotImplementedError)


def add_commands(commands: Any) -> None:
    """`commands` is what `add_subparsers` returns."""
    summary = "build a Python package and a C library from a model file"
    option = _command(commands, "compile", summary, _compile)
    option(
        "-o",
        "--output",
        type=_named,
        metavar="DIR",
        required=True,
        help="the package's folder, whose name is the package's",
    )
    option("--weights", metavar="FILE", help="a safetensors file of trained weights")
    option("--embed-weights", action="store_true", help="put the weights inside the library, so that it needs no file")
    option(
        "--precision",
        choices=["float32", "bfloat16", "int8", "tf32"],
        help="of matmuls and convolutions; bfloat16 and int8 also make the weights smaller (default: each function's)",
    )
    option("--calibration", metavar="FILE", help="for int8, an .npz file with a typical array for each input")
    option(
        "--target",
        action="append",
        metavar="TARGET",
        help="avx512, avx2 or baseline, which may be repeated; x86_64 for all three; aarch64; "
        "another system, as windows-x86_64, macos-arm64 or linux-x86_64; "
        "wasm32, for browsers and Node; a microcontroller, cortex-m4, cortex-m55 or riscv32; "
        "or a GPU, sm_80 or sm_90 (default: this kind of CPU)",
    )
    option("--threads", type=_positive, metavar="N", help="the threads to tune for; it runs on any number")
    option("--ram", type=_positive, metavar="BYTES", help="fail if the model needs more of a microcontroller's RAM")
    option("--wheel", action="store_true", help="also write a wheel, beside DIR")
    option("--wheel-version", metavar="VERSION", help="the wheel's version (default: 1.0); implies --wheel")

    summary = "show a model file's layers, parameters, kernels and memory"
    option = _command(commands, "explain", summary, _explain)
    option("--batch", type=_positive, metavar="N", help="the batch size to explain for (default: 24)")
    option("--picture", type=Path, metavar="FILE", help="also draw the graph, as .svg, .png, .pdf or .dot")


def _command(
    commands: Any, name: str, summary: str, action: Callable[[ModelFile, argparse.Namespace], None]
) -> Callable[..., object]:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
    )
    parser.add_argument("model", help="a Python file that assigns functions at its top level, or an .onnx file")
    parser.add_argument(
        "-f", "--function", action="append", metavar="NAME", help="take only this function; may be repeated"
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=_shape,
        metavar="INPUT=_,784",
        help="an input's shape, with _ for a free dimension, where the model does not tell; may be repeated",
    )
    parser.set_defaults(action=partial(_run_command, parser.prog, action))
    return parser.add_argument


def _run_command(title: str, action: Callable[[ModelFile, argparse.Namespace], None], options: Any) -> None:
    """A failure ends the process with status 1 and one message."""
    for name in ("output", "weights", "calibration", "picture"):  # the model file may change the working folder
        if (path := getattr(options, name, None)) is not None:
            setattr(options, name, Path(path).absolute())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not fail a build
    try:
        action(read_model_file(options.model, dict(options.shape)), options)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        sys.stdout = None  # the reader has gone, so there is nothing to flush at exit
        sys.exit(1)
    except REPORTED as error:
        sys.exit(f"{title}: {error}")


def _compile(model: ModelFile, options: argparse.Namespace) -> None:
    from ..aot.build import compile

    compile(
        model.functions,
        options.output,
        only=options.function,
        weights=options.weights,
        shapes=dict(options.shape),
        precision=options.precision,
        calibration=options.calibration,
        target=options.target,
        threads=options.threads,
        ram=options.ram,
        embed_weights=options.embed_weights,
        wheel_version=options.wheel_version or ("1.0" if options.wheel else None),
    )


def _explain(model: ModelFile, options: argparse.Namespace) -> None:
    from ..aot.build import choose
    from .explain import explanation
    from .picture import draw

    functions, (variables, _) = choose(model.functions, options.function)
    if options.picture:
        draw(functions, options.picture)
    print(explanation(functions, model.layers, variables, dict(options.shape), options.batch))


def _named(text: str) -> str:
    if not text:  # as an unset variable of the shell gives
        raise argparse.ArgumentTypeError("the name is empty; for the working folder, write .")
    return text


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _shape(text: str) -> tuple[str, tuple[int | None, ...]]:
    name, _, extents = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form x=_,784")
    return name, tuple(None if each.strip() == "_" else _positive(each.strip()) for each in extents.split(","))
