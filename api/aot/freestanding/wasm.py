"""An ES module, its TypeScript types and one .wasm file, for browsers and Node."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import Template

from ...runtime.package.manifest import FunctionEntry, InputEntry, OutputEntry
from ...runtime.values.dtypes import DTYPES
from ...shapes.family import families
from ..c.contents import Contents
from ..c.header import CORE_FUNCTIONS, ERRORS, header
from ..job import Job, Product
from ..names import c_comment, c_identifier, identifiers
from .library import compile_programs, library_objects
from .toolchain import Toolchain

WEB = Path(__file__).with_name("web")
PREFIX = "model"  # of the exports; no user sees these names, so none can clash
STACK_BYTES = 1 << 18
# With `then`, awaiting the model would call it.
MEMBERS = ("constructor", "getVariable", "loadWeights", "resetStreaming", "saveWeights", "seed", "setVariable", "then")


def wasm_module(job: Job) -> Product:
    toolchain, name = Toolchain("wasm32"), job.prefix
    contents, _, files = compile_programs(job, families(job.functions, job.shapes))
    functions = [each | {"symbol": f"function{number}"} for number, each in enumerate(contents.functions)]
    library = replace(contents, manifest=contents.manifest | {"prefix": PREFIX}, functions=functions)
    objects = library_objects(toolchain, library, header(library, "wasm.h"), "wasm.c", (), FLUSHING=0)
    options = [f"-Wl,--export={PREFIX}_{each}" for each in (*CORE_FUNCTIONS, "call", "create", "stage")]
    files[f"{name}.wasm"] = toolchain.link(objects, [*options, "-Wl,--no-entry", f"-Wl,-z,stack-size={STACK_BYTES}"])
    members = identifiers((each["name"] for each in functions), str, MEMBERS)
    files[f"{name}.js"] = (_description(contents, members) + (WEB / "model.js").read_text()).encode()
    files[f"{name}.d.ts"] = _types(contents, members).encode()
    package = {"name": name.lower(), "private": True, "type": "module", "exports": f"./{name}.js"}
    files["package.json"] = json.dumps(package | {"engines": {"node": ">=26"}}, indent=2).encode() + b"\n"
    notes = [
        f"  {each['takes']}" + f"; JavaScript calls it {member}" * (member != each["name"])
        for each, member in zip(functions, members, strict=True)
    ]
    return Product(contents.manifest, files, f"{name}.wasm is {len(files[f'{name}.wasm']) / 1000:.0f} kB", notes)


def _array_type(dtype: str) -> str:
    """The typed array that holds a dtype's storage."""
    storage = DTYPES[dtype].storage
    if storage.kind == "b":
        return "Uint8Array"
    return f"{'Big' * (storage.kind != 'f' and storage.itemsize == 8)}{storage.name.capitalize()}Array"


def _description(contents: Contents, members: Sequence[str]) -> str:
    """What `model.js` reads. Users' names go in as JSON, and so stay text."""
    variables = [[each["name"], _tensor(each["dtype"], each["shape"])] for each in contents.manifest["variables"]]
    lines = [
        f"// A model compiled by forno {contents.manifest['forno']}. {contents.prefix}.d.ts describes it.",
        f'const WASM = new URL("./{contents.prefix}.wasm", import.meta.url);',
        "const WEIGHTS = "
        + ("null;" if contents.holds_weights else 'new URL("./weights.safetensors", import.meta.url);'),
        f"const FILE_BYTES = {contents.file_bytes};",
        f"const ERRORS = {json.dumps(['OK', *ERRORS])};",
        f"const VARIABLES = new Map({json.dumps(variables)});",
        "const FUNCTIONS = [",
    ]
    for function, member in zip(contents.functions, members, strict=True):
        inputs = [
            _tensor(each["dtype"], each["shape"]) | {"name": each["name"] or position, "fallback": _default(each)}
            for position, each in enumerate(function["inputs"], 1)
        ]
        outputs = [_tensor(each["dtype"], each["shape"]) for each in function["outputs"]]
        facts = {key: function[key] for key in ("takes", "free", "single", "keys")}
        shapes = ", ".join(f"[{', '.join(each['shape'])}]" for each in function["inputs"])
        described = json.dumps({"member": member, **facts, "inputs": inputs, "outputs": outputs})
        lines.append(f"  {{ ...{described}, shapes: ({', '.join(function['free'])}) => [{shapes}] }},")
    return "\n".join([*lines, "];", "", ""])


def _tensor(dtype: str, shape: Sequence[object]) -> dict[str, object]:
    return {"dtype": dtype, "array": _array_type(dtype), "shape": list(shape)}


def _default(given: InputEntry) -> object:
    return given["default"] and {"values": given["default"][0], "shape": given["default"][1]}


def _types(contents: Contents, members: Sequence[str]) -> str:
    functions = [
        f"  /** {c_comment(each['takes'])} */\n  readonly {json.dumps(member)}: {_function_type(each)};\n"
        for each, member in zip(contents.functions, members, strict=True)
    ]
    variables = [
        f"  {json.dumps(each['name'])}: Shaped<{_array_type(each['dtype'])}>;\n"
        for each in contents.manifest["variables"]
    ]
    return Template((WEB / "model.d.ts").read_text()).substitute(
        errors=" | ".join(map(json.dumps, ERRORS)), functions="".join(functions), variables="".join(variables)
    )


def _function_type(function: FunctionEntry) -> str:
    inputs = function["inputs"]
    names = identifiers((each["name"] or f"input{number}" for number, each in enumerate(inputs, 1)), c_identifier)
    parameters = [
        f"{name}{'?' * all(later['default'] is not None for later in inputs[position:])}: "
        + ("Values" if inputs[position]["shape"] else "Scalar")
        for position, name in enumerate(names)
    ]
    results = list(map(_output_type, function["outputs"]))
    if function["keys"] is not None:
        pairs = zip(function["keys"], results, strict=True)
        result = f"{{ {'; '.join(f'{json.dumps(str(key))}: {each}' for key, each in pairs)} }}"
    else:
        result = results[0] if function["single"] else f"[{', '.join(results)}]"
    return f"ModelFunction<[{', '.join(parameters)}], {result}>"


def _output_type(output: OutputEntry) -> str:
    array = _array_type(output["dtype"])
    return f"Shaped<{array}>" if output["shape"] else "bigint" if array.startswith("Big") else "number"
