"""A kernel's text to LLVM IR, through Numba's bytecode reader, type inference and lowering.

The contexts here know the kernel language alone. Numba's own would first load its implementations of Python and NumPy,
which takes longer than compiling a small network.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from llvmlite import ir
from numba.core import base, callconv, compiler, funcdesc, lowering, targetconfig, typed_passes, types, typing
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.containers import Pair
from numba.core.types.misc import unliteral

from ..llvm.builder import BIT, WORD, Procedure, Value
from ..target import Target
from .types import INTRINSICS, POINTER, Counter, Intrinsic, Pointer, Site, TypedValue, intrinsic

_STEP = ir.LiteralStructType([WORD, BIT])


@intrinsic(lambda *_: Counter(), range)
def _range(site: Site, *limits: TypedValue) -> Value:
    """`range`, for steps upwards."""
    values = [site.value(limit).raw for limit in limits]
    start, stop, step = [WORD(0), *values, WORD(1)] if len(values) == 1 else [*values, WORD(1)][:3]
    place = site.stack(WORD)
    site.put(place, start)
    return _structure(site, Counter().llvm, place, stop, step)


@intrinsic(lambda x: x.kind, "getiter", bool)
def _itself(site: Site, x: TypedValue) -> TypedValue:
    return x


@intrinsic(lambda counter: Pair(types.int64, types.boolean), "iternext")
def _next(site: Site, counter: TypedValue) -> Value:
    builder = site.builder
    place, stop, step = (builder.extract_value(counter.raw, field) for field in range(3))
    current = builder.load(place, typ=WORD)
    site.put(place, builder.add(current, step, flags=["nsw"]))
    return _structure(site, _STEP, current, builder.icmp_signed("<", current, stop))


def _structure(site: Site, kind: ir.Type, *fields: ir.Value) -> Value:
    structure = ir.Constant(kind, ir.Undefined)
    for number, field in enumerate(fields):
        structure = site.builder.insert_value(structure, field, number)
    return Value(site.builder, structure)


def _intrinsic(function: Any) -> Intrinsic:
    return function if isinstance(function, Intrinsic) else INTRINSICS[function]


class _TypingContext(typing.BaseContext):  # type: ignore[misc]
    def refresh(self) -> None:
        """There are no registries to load."""

    def resolve_value_type(self, value: Any) -> Any:
        return _intrinsic(value) if callable(value) else super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        return _intrinsic(function).get_call_type(self, args, kws)


class _TargetContext(base.BaseContext):  # type: ignore[misc]
    def __init__(self, cpu: Target) -> None:
        super().__init__(_TypingContext(), "cpu")
        self.cpu = cpu

    def refresh(self) -> None:
        """There are no registries to load."""

    def codegen(self) -> None:
        """Machine code is made elsewhere."""

    def get_abi_sizeof(self, kind: ir.Type) -> int:
        """Only debugging information asks, and there is none."""
        return 0

    @cached_property
    def call_conv(self) -> Any:
        return callconv.MinimalCallConv(self)

    def get_function(self, function: Any, signature: Any) -> Any:
        def generate(builder: ir.IRBuilder, arguments: Sequence[Any], loc: Any = None) -> Any:
            result = _intrinsic(function).generate(Site(builder, self.cpu), *map(TypedValue, signature.args, arguments))
            return None if result is None else result.raw

        return generate

    def get_constant_generic(self, builder: ir.IRBuilder, kind: Any, value: Any) -> ir.Value:
        return WORD(value) if isinstance(kind, types.Integer) else self.get_dummy_value()

    def cast(self, builder: ir.IRBuilder, value: ir.Value, source: Any, destination: Any) -> ir.Value:
        if unliteral(source) != unliteral(destination):
            raise TypeError(f"kernels convert nothing by themselves, but {source} meets {destination}")
        return value


class _ModuleKeeper:
    """Stands where Numba expects a library, and keeps the module from being compiled there."""

    def create_ir_module(self, name: str) -> ir.Module:
        return ir.Module(name)

    def add_ir_module(self, module: ir.Module) -> None:
        self.module = module


class _Lower(lowering.Lower):  # type: ignore[misc]
    def emit_environment_object(self) -> None:
        """Kernels hold no Python objects."""


_context = cache(_TargetContext)


def lowered(source: str, parameters: Sequence[str | None], target: Target) -> ir.Function:
    """The one function in `source`, internal to a new module. A parameter with a dtype is a pointer, else a word.

    Its first argument is a place for a result, which nothing reads.
    """
    namespace: dict[str, Any] = {spelling: entry for spelling, entry in INTRINSICS.items() if isinstance(spelling, str)}
    defined: dict[str, Any] = {}
    exec(compile(source, "<kernel>", "exec"), namespace, defined)
    [function] = defined.values()
    kinds = tuple(Pointer(dtype) if dtype else types.int64 for dtype in parameters)
    with global_compiler_lock, targetconfig.ConfigStack().enter(compiler.Flags()):
        context, keeper, code = _context(target), _ModuleKeeper(), compiler.run_frontend(function)
        typed = typed_passes.type_inference_stage(context.typing_context, context, code, kinds, types.none)
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, typed.typemap, typed.return_type, typed.calltypes, lambda *_, **__: "body", True, False, ()
        )
        _Lower(context, keeper, description, code).lower()
    body = keeper.module.globals["body"]
    body.linkage = "internal"
    return body


def llvm_text(source: str, name: str, parameters: Sequence[str | None], target: Target) -> str:
    """A module that exports the one function in `source` as the C function `name`, whose arguments are words.

    A parameter with a dtype is a pointer, and no other pointer reaches what the kernel writes through it.
    """
    body = lowered(source, parameters, target)
    with Procedure(body.module, name, len(parameters)) as entry:
        arguments = [entry.builder.alloca(body.args[0].type.pointee)]
        for given, parameter in zip(entry.arguments, body.args[1:], strict=True):
            if parameter.type == POINTER:
                parameter.attributes.add("noalias")
            arguments.append(entry.builder.inttoptr(given.raw, POINTER) if parameter.type == POINTER else given.raw)
        entry.builder.call(body, arguments)
    return str(body.module)
