"""Links x86-64 COFF objects into this process, on Windows.

llvmlite has no JITLink there, and its other linker maps each section by itself, so it aborts when a large array comes
to lie between two. This one puts all of a library in one block. It knows only what LLVM emits for forno's code.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ...runtime.system.windows_api import call, function, handle_from

assert sys.platform == "win32"

FILE_HEADER = struct.Struct("<2x H 4x I I 4x")  # the count of sections, and the start and count of symbols
SECTION_HEADER = struct.Struct("<8s 8x I I I 4x H 2x I")
SYMBOL = struct.Struct("<8s I h 2x B B")
RELOCATION = struct.Struct("<I I H")
EXECUTABLE, WRITABLE, MANY_RELOCATIONS = 0x2000_0000, 0x8000_0000, 0x0100_0000  # flags of a section
EXTERNAL = 2  # a class of symbol
ABSOLUTE, FROM_BASE, FROM_NEXT_INSTRUCTION = 1, 3, 4  # kinds of relocation
JUMP = bytes.fromhex("ff25 00000000")  # to the address that follows it; the system's functions are too far for a call
FUNCTION_ENTRY_BYTES = 12  # in the section .pdata
COMMIT, RELEASE = 0x3000, 0x8000
READ_ONLY, READ_AND_WRITE, READ_AND_EXECUTE = 0x02, 0x04, 0x20
LIBRARIES = ("ucrtbase", "kernel32", "ntdll")
RENAMED = {"___chkstk_ms": "__chkstk"}  # MinGW's name for the probe of a large stack frame


class Section(NamedTuple):
    name: bytes
    size: int
    content: int  # this and the next are positions in the file
    relocations: int
    relocation_count: int
    flags: int


class Symbol(NamedTuple):
    name: str
    value: int  # its offset in its section. If it has none, the size of a common variable, or 0 for an import
    section: int  # from 1
    is_external: bool


class ObjectFile:
    def __init__(self, data: bytes) -> None:
        self.data = data
        section_count, symbols, symbol_count = FILE_HEADER.unpack_from(data)
        headers = data[FILE_HEADER.size : FILE_HEADER.size + section_count * SECTION_HEADER.size]
        self.sections = [Section(*fields) for fields in SECTION_HEADER.iter_unpack(headers)]
        self.offsets = [0] * section_count  # of the sections in the block
        self.symbols: dict[int, Symbol] = {}
        index, names = 0, symbols + symbol_count * SYMBOL.size
        while index < symbol_count:
            name, value, section, kind, extra_records = SYMBOL.unpack_from(data, symbols + index * SYMBOL.size)
            if name.startswith(bytes(4)):
                start = names + int.from_bytes(name[4:], "little")
                name = data[start : data.index(0, start)]
            self.symbols[index] = Symbol(name.rstrip(b"\0").decode(), value, section, kind == EXTERNAL)
            index += 1 + extra_records

    def relocations(self, section: Section) -> Iterator[tuple[int, int, int]]:
        """Each one's offset in the section, its symbol and its kind."""
        start, count = section.relocations, section.relocation_count
        if section.flags & MANY_RELOCATIONS:  # the first holds their number
            start, count = start + RELOCATION.size, RELOCATION.unpack_from(self.data, start)[0] - 1
        return RELOCATION.iter_unpack(self.data[start : start + count * RELOCATION.size])

    def offset(self, symbol: Symbol) -> int:
        return self.offsets[symbol.section - 1] + symbol.value


class Image:
    """The objects in memory, ready to run. Indexing gives a symbol's address, and `close` unloads them."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        files = [ObjectFile(data) for data in objects]
        self._block = bytearray()
        self._offsets: dict[str, int] = {}
        self._function_tables: list[ctypes.c_void_p] = []
        externals = [(file, symbol) for file in files for symbol in file.symbols.values() if symbol.is_external]
        defined = {symbol.name for _, symbol in externals if symbol.section or symbol.value}
        for name in sorted({symbol.name for _, symbol in externals} - defined):
            self._offsets[name] = self._append(JUMP + _imported(name).to_bytes(8, "little"), 16)
        self._place(files, EXECUTABLE)
        code_end = self._append(b"", mmap.PAGESIZE)
        self._place(files, 0)
        constants_end = self._append(b"", mmap.PAGESIZE)
        self._place(files, WRITABLE)
        for file, symbol in externals:
            if symbol.section > 0:
                self._offsets.setdefault(symbol.name, file.offset(symbol))
            elif symbol.value:
                self._offsets.setdefault(symbol.name, self._append(bytes(symbol.value), 64))

        size = ctypes.c_size_t(len(self._block))
        memory = handle_from("VirtualAlloc", None, size, COMMIT, READ_AND_WRITE)
        self._base = memory.value or 0
        for file in files:
            self._relocate(file)
        ctypes.memmove(memory, bytes(self._block), len(self._block))
        self._protect(0, code_end, READ_AND_EXECUTE)
        self._protect(code_end, constants_end, READ_ONLY)
        self._register_functions(files)
        del self._block

    def __getitem__(self, name: str) -> int:
        return self._base + self._offsets[name]

    def close(self) -> None:
        for table in self._function_tables:
            function("RtlDeleteFunctionTable")(table)
        call("VirtualFree", ctypes.c_void_p(self._base), ctypes.c_size_t(0), RELEASE)

    def _append(self, content: bytes, alignment: int) -> int:
        self._block += bytes(-len(self._block) % alignment) + content
        return len(self._block) - len(content)

    def _place(self, files: list[ObjectFile], access: int) -> None:
        for file in files:
            for number, section in enumerate(file.sections):
                if section.flags & (EXECUTABLE | WRITABLE) == access:
                    start, size = section.content, section.size
                    content = file.data[start : start + size] if start else bytes(size)
                    alignment = 1 << max(0, (section.flags >> 20 & 0xF) - 1)
                    file.offsets[number] = self._append(content, alignment)

    def _relocate(self, file: ObjectFile) -> None:
        for section, start in zip(file.sections, file.offsets, strict=True):
            for offset, index, kind in file.relocations(section):
                symbol, place = file.symbols[index], start + offset
                target = file.offset(symbol) if symbol.section > 0 else self._offsets[symbol.name]
                origins = {ABSOLUTE: -self._base, FROM_BASE: 0, FROM_NEXT_INSTRUCTION: place + 4}
                if kind not in origins:
                    raise NotImplementedError(f"forno cannot load a COFF relocation of type {kind}")
                field = "<q" if kind == ABSOLUTE else "<i"
                (addend,) = struct.unpack_from(field, self._block, place)
                struct.pack_into(field, self._block, place, addend + target - origins[kind])

    def _register_functions(self, files: list[ObjectFile]) -> None:
        """Lets Windows unwind the stack through this code, as exceptions and profilers do."""
        register = function("RtlAddFunctionTable")
        for file in files:
            for section, offset in zip(file.sections, file.offsets, strict=True):
                if section.name.startswith(b".pdata") and section.size:
                    self._function_tables.append(table := ctypes.c_void_p(self._base + offset))
                    register(table, section.size // FUNCTION_ENTRY_BYTES, ctypes.c_void_p(self._base))

    def _protect(self, start: int, end: int, access: int) -> None:
        if start < end:
            pages = ctypes.c_void_p(self._base + start), ctypes.c_size_t(end - start)
            call("VirtualProtect", *pages, access, ctypes.byref(ctypes.c_uint32()))


def _imported(name: str) -> int:
    for library in LIBRARIES:
        with suppress(AttributeError):
            return ctypes.cast(function(RENAMED.get(name, name), library=library), ctypes.c_void_p).value or 0
    raise RuntimeError(f"a bug in forno: its machine code calls {name}, which Windows does not have")
