"""Kernel source to LLVM IR, through Numba's bytecode reader, type inference and lowering.

This is the only module that imports Numba. It does not use `njit`: its contexts know the kernel language alone, since
Numba's own would first load their implementations of Python and NumPy, which takes longer than compiling a small
network. These interfaces are private to Numba, so `pyproject.toml` has an upper bound on its version.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

from llvmlite import ir
from numba.core import (
    base,
    callconv,
    compiler,
    datamodel,
    funcdesc,
    lowering,
    targetconfig,
    typed_passes,
    types,
    typing,
)
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.containers import Pair
from numba.core.types.misc import unliteral

from ..llvm.builder import BIT, WORD, Procedure, Value
from ..target import Target
from .types import (
    INTRINSICS,
    NO_RESULT,
    POINTER,
    Counter,
    Intrinsic,
    KernelType,
    Literal,
    Pointer,
    Site,
    TypedValue,
    intrinsic,
    vector,
)

_NEXT = KernelType("next value, and whether there is one", ir.LiteralStructType([WORD, BIT]))

# Numba lowers loops and branches itself, so their values must have its own types.
_NATIVE_TYPES = {
    vector("int64"): types.int64,
    vector("bool"): types.boolean,
    NO_RESULT: types.none,
    _NEXT: Pair(types.int64, types.boolean),
}
_TO_NUMBA = {kind.name: native for kind, native in _NATIVE_TYPES.items()}
_FROM_NUMBA = {native: kind for kind, native in _NATIVE_TYPES.items()}


class _ValueType(types.Type):
    """A type of the kernel language, as Numba sees it."""

    def __init__(self, kind: KernelType) -> None:
        super().__init__(kind.name)
        self.kind = kind


class _FunctionType(types.Dummy, types.Callable):
    """An intrinsic, as Numba sees it. It is both the value of a kernel's global name and the type of that value."""

    def __init__(self, kind: Intrinsic) -> None:
        super().__init__(kind.name)
        self.kind = kind

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        result = self.kind.result(*(TypedValue(_from_numba(each)) for each in args))
        return typing.signature(_to_numba(result), *args)

    def get_call_signatures(self) -> Any:
        return (), True

    def get_impl_key(self, sig: Any) -> Any:
        return self


datamodel.register_default(_ValueType)(lambda manager, x: datamodel.models.PrimitiveModel(manager, x, x.kind.llvm))
datamodel.register_default(_FunctionType)(datamodel.models.OpaqueModel)


def _to_numba(kind: KernelType) -> Any:
    if isinstance(kind, Literal):
        return types.IntegerLiteral(kind.value)
    return _TO_NUMBA.get(kind.name) or _ValueType(kind)


def _from_numba(kind: Any) -> Any:
    if isinstance(kind, (_ValueType, _FunctionType)):
        return kind.kind
    return Literal(kind.literal_value) if isinstance(kind, types.IntegerLiteral) else _FROM_NUMBA[unliteral(kind)]


@cache
def _function_type(key: Any) -> _FunctionType:
    """The intrinsic that a name, an operator or a builtin stands for."""
    return key if isinstance(key, _FunctionType) else _FunctionType(INTRINSICS[key])


@intrinsic(lambda *_: Counter(), range)
def _range(site: Site, *limits: TypedValue) -> Value:
    """`range`, with a positive step."""
    values = [site.value(limit).raw for limit in limits]
    start, stop, step = [WORD(0), *values, WORD(1)] if len(values) == 1 else [*values, WORD(1)][:3]
    address = site.stack(WORD)
    site.put(address, start)
    return _structure(site, Counter().llvm, address, stop, step)


@intrinsic(lambda x: x.kind, "getiter", bool)
def _itself(site: Site, x: TypedValue) -> TypedValue:
    return x


@intrinsic(lambda counter: _NEXT, "iternext")
def _next(site: Site, counter: TypedValue) -> Value:
    builder = site.builder
    address, stop, step = (builder.extract_value(counter.raw, field) for field in range(3))
    current = builder.load(address, typ=WORD)
    site.put(address, builder.add(current, step, flags=["nsw"]))
    return _structure(site, _NEXT.llvm, current, builder.icmp_signed("<", current, stop))


def _structure(site: Site, kind: ir.Type, *fields: ir.Value) -> Value:
    structure = ir.Constant(kind, ir.Undefined)
    for number, field in enumerate(fields):
        structure = site.builder.insert_value(structure, field, number)
    return Value(site.builder, structure)


class _TypingContext(typing.BaseContext):  # type: ignore[misc]
    def refresh(self) -> None:
        """There are no registries to load."""

    def resolve_value_type(self, value: Any) -> Any:
        return _function_type(value) if callable(value) else super().resolve_value_type(value)

    def resolve_function_type(self, function: Any, args: Any, kws: Any) -> Any:
        return _function_type(function).get_call_type(self, args, kws)


class _TargetContext(base.BaseContext):  # type: ignore[misc]
    def __init__(self, cpu: Target) -> None:
        super().__init__(_TypingContext(), "cpu")
        self.cpu = cpu

    def refresh(self) -> None:
        """There are no registries to load."""

    def codegen(self) -> None:
        """Machine code is made elsewhere."""

    def get_abi_sizeof(self, kind: ir.Type) -> int:
        """Only debugging information needs this, and kernels have none."""
        return 0

    @cached_property
    def call_conv(self) -> Any:
        return callconv.MinimalCallConv(self)

    def get_function(self, function: Any, signature: Any) -> Any:
        def generate(builder: ir.IRBuilder, arguments: Sequence[Any], loc: Any = None) -> Any:
            operands = map(TypedValue, map(_from_numba, signature.args), arguments, strict=True)
            result = _function_type(function).kind.generate(Site(builder, self.cpu), *operands)
            return None if result is None else result.raw

        return generate

    def get_constant_generic(self, builder: ir.IRBuilder, kind: Any, value: Any) -> ir.Value:
        return WORD(value) if isinstance(kind, types.Integer) else self.get_dummy_value()

    def cast(self, builder: ir.IRBuilder, value: ir.Value, source: Any, destination: Any) -> ir.Value:
        if unliteral(source) != unliteral(destination):
            raise TypeError(f"kernels have no implicit conversions, but {source} is used as {destination}")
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
    """The one function in `source`, internal to a new module. A parameter is a pointer to its dtype, or an int64.

    By Numba's calling convention, an extra first argument points to the result, which nothing reads.
    """
    namespace: dict[str, Any] = {name: _function_type(name) for name in INTRINSICS if isinstance(name, str)}
    defined: dict[str, Any] = {}
    exec(compile(source, "<kernel>", "exec"), namespace, defined)
    [function] = defined.values()
    kinds = tuple(_ValueType(Pointer(dtype)) if dtype else types.int64 for dtype in parameters)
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
    """A module that exports the one function in `source` as the C function `name`, whose arguments are 64-bit words.

    A parameter with a dtype is a `noalias` pointer: no other one reaches what the kernel writes through it.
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
