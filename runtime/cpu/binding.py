"""A loaded program, joined to one function's variables, with the frame and buffers that a call needs."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..program import STOPPED, CpuProgram, FrameField, Operand
from ..values.arrays import Array, address, aligned_zeros
from ..values.dtypes import is_float, kind_of, storage_dtype
from ..values.faults import index_fault
from ..values.memory import require
from ..values.records import ANY_LAYOUT, StorageRecord
from ..values.storage import VariableStorage, layout_numbers
from .records import Accepts, BindingRecord, OperandRecord, Record, record, words
from .structs import type_number

_Plan = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)

NATIVE_FLOATS = ("float32", "float64")  # those that the driver can convert to, sum and check for NaN


@dataclass(frozen=True, eq=False)
class Executable:
    """A program in this process's memory, with the constants and messages of one graph."""

    program: CpuProgram
    plan: int
    run: int
    constants: tuple[Array, ...]
    checks: tuple[str, ...]
    threads: int
    parallel: int
    pool: int
    code: object  # keeps the machine code loaded

    def new_frame(self) -> Record:
        """A frame with the words that no call changes."""
        program = self.program
        frame = aligned_zeros((program.frame_words,), np.dtype(np.int64))
        frame[FrameField.THREADS], frame[FrameField.PARALLEL], frame[FrameField.POOL] = (
            self.threads,
            self.parallel,
            self.pool,
        )
        first = len(program.arguments) + len(program.variables)
        for start, constant in zip(program.operand_words[first:], self.constants, strict=False):
            frame[start : start + 1 + constant.ndim] = (address(constant), *constant.shape)
        return frame

    def accepts(self, arguments: Sequence[Array], storages: Sequence[VariableStorage]) -> bool:
        """Whether the shape guards and the layouts match. A variable with no layout yet will get the program's."""
        for variable, storage in zip(self.program.variables, storages, strict=True):
            if variable.layout and storage.layout and variable.layout != storage.layout:
                return False
        return self.scratch_bytes(arguments, storages) is not None

    def scratch_bytes(self, arguments: Sequence[Array], storages: Sequence[VariableStorage]) -> int | None:
        """The size of the arena for a call on these, or None if it does not accept their shapes."""
        operands = [word for argument in arguments for word in (address(argument), *argument.shape)]
        operands += [word for storage in storages for word in storage.words[StorageRecord.DATA :].tolist()]
        frame = self.new_frame()
        frame[len(FrameField) : len(FrameField) + len(operands)] = operands
        return None if _Plan(self.plan)(address(frame)) else frame.item(FrameField.ARENA_BYTES)


class Binding:
    """Owns a `BindingRecord` and everything that it points to."""

    def __init__(self, executable: Executable, accepts: Sequence[Accepts], storages: Sequence[VariableStorage]) -> None:
        program = executable.program
        frame = executable.new_frame()
        require(program.derived_bytes, "the values that this function derives from its variables")
        derived = aligned_zeros((program.derived_bytes,), np.dtype(np.uint8))
        frame[FrameField.DERIVED] = address(derived)
        addresses = [address(frame) + 8 * start for start in program.operand_words[:-1]]
        del addresses[len(accepts) + len(storages) : len(addresses) - len(program.results)]

        records = [_describe(operand) for operand in (*program.arguments, *program.variables, *program.results)]
        for fields, accepted in zip(records, accepts, strict=False):
            fields[OperandRecord.ACCEPTS] = accepted
        for fields, variable, storage in zip(records[len(accepts) :], program.variables, storages, strict=False):
            fields[OperandRecord.STATE], fields[OperandRecord.WRITTEN] = address(storage.words), variable.written
            fields[OperandRecord.LAYOUT] = layout_numbers[variable.layout] if variable.layout else ANY_LAYOUT
            fields[OperandRecord.IS_SOURCE] = variable.is_source
        records.append({})
        addresses.append(address(frame) + 8 * FrameField.ARENA)
        holders: list[list[Array | None]] = [[None] for _ in records]
        for fields, start, holder in zip(records, addresses, holders, strict=True):
            fields |= {OperandRecord.PLACE: start, OperandRecord.HOLDER: id(holder), OperandRecord.CAPACITY: -1}
        table = np.array([words(OperandRecord, fields) for fields in records], np.int64)

        on_fault = partial(_raise_fault, frame, executable.checks)
        inputs = (*program.arguments, *program.variables)
        self.words = record(
            BindingRecord,
            {
                BindingRecord.PLAN: executable.plan,
                BindingRecord.RUN: executable.run,
                BindingRecord.FRAME: address(frame),
                BindingRecord.READS_VALUES: any(each.rank == 0 and not is_float(each.dtype) for each in inputs),
                BindingRecord.ON_FAULT: id(on_fault),
                BindingRecord.REPLACED: id(program.replaced) if program.replaced else 0,
                BindingRecord.ARGUMENTS: address(table),
                BindingRecord.VARIABLES: address(table[len(accepts) :]),
                BindingRecord.RESULTS: address(table[len(inputs) :]),
                BindingRecord.ARENA: address(table[-1]),
            },
        )
        self._kept = (executable, storages, frame, derived, table, holders, on_fault)


def _describe(operand: Operand) -> dict[OperandRecord, int]:
    if is_float(operand.dtype) and operand.dtype not in NATIVE_FLOATS:
        raise NotImplementedError(f"the native driver cannot pass operands of {operand.dtype}")
    dtype = storage_dtype(operand.dtype)  # the table keeps it alive
    return {
        OperandRecord.RANK: operand.rank,
        OperandRecord.DTYPE: id(dtype),
        OperandRecord.TYPE_NUMBER: type_number(dtype),
        OperandRecord.ITEMSIZE: dtype.itemsize,
        OperandRecord.KIND: ord(kind_of(operand.dtype)),
        OperandRecord.SCALAR_TYPE: id(dtype.type),
    }


def _raise_fault(frame: Record, checks: Sequence[str], number: int) -> None:
    if number == STOPPED:
        raise InterruptedError("the call was stopped, and changed no variable")
    index, extent = frame[FrameField.FAULT_INDEX], frame[FrameField.FAULT_EXTENT]
    raise index_fault(checks[number - 1], index, extent)
