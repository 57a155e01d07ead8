"""The tables of architectures, CPU families and platforms, as the JIT and a package's C library read them."""

import platform
import shutil

import llvmlite.binding as llvm
import pytest

from forno.aot.c.header import NATIVE
from forno.aot.c.hosted import cpu_settings
from forno.codegen import target as targets
from forno.codegen.cpu.driver import driver_object
from forno.codegen.llvm.machine import object_code
from forno.codegen.target import FAMILIES, Architecture, Isa, Target, host_families, named_target
from tests.support.packages import c_program, output_of

pytestmark = pytest.mark.cpu

X86_FAMILIES = targets.families_by_architecture(targets.NARROW_DTYPES)["x86_64"]
QEMU_NAMES = {"lzcnt": "abm"}
MAGIC = {"ELF": b"\x7fELF", "Mach-O": b"\xcf\xfa\xed\xfe", "COFF": b"\x64\xaa"}


def pretend(monkeypatch, triple, features=()):
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: dict.fromkeys(features, True))


@pytest.fixture(scope="module")
def c_chooser(tmp_path_factory):
    """A program that prints the family which a C library with all of this architecture's families would run."""
    names = targets.families_by_architecture(targets.NARROW_DTYPES)[platform.machine()]
    source = tmp_path_factory.mktemp("chooser") / "chooser.c"
    source.write_text(
        "".join(f"#include <{name}.h>\n" for name in ("stdint", "stdio", "stdlib", "string"))
        + "".join(f"#define {name} {value}\n" for name, value in cpu_settings(names).items())
        + "static const char *const TARGETS[] = {"
        + ", ".join(f'"{name}"' for name in names)
        + "};\n"
        + (NATIVE / "cpu.c").read_text()
        + 'int main(void) { exchange_mode(FLUSHING); printf("%s", TARGETS[choose_target()]); }\n'
    )
    return c_program(source, [], source.with_suffix(""))


def test_python_and_c_choose_the_same_family_here(c_chooser, monkeypatch):
    monkeypatch.delenv("FORNO_CPU", raising=False)
    assert output_of(c_chooser) == host_families(targets.NARROW_DTYPES)[0]


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86")
@pytest.mark.parametrize("missing", [None, "avx", "avx2", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"])
def test_python_and_c_both_need_every_feature_of_avx2(c_chooser, monkeypatch, missing):
    """BMI1 is left out, since glibc itself crashes under QEMU on a CPU that has BMI2 without it."""
    monkeypatch.delenv("FORNO_CPU", raising=False)
    pretend(monkeypatch, "x86_64-unknown-linux-gnu", {each.name for each in targets.AVX2_FEATURES} - {missing})
    cpu = "Haswell" + (f",-{QEMU_NAMES.get(missing, missing)}" if missing else "")
    assert output_of("qemu-x86_64", "-cpu", cpu, c_chooser) == host_families()[0] == ("baseline" if missing else "avx2")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="LLVM lists the features of this machine's architecture")
def test_llvm_knows_every_required_feature():
    assert {each.name for name in X86_FAMILIES for each in FAMILIES[name].requires} <= set(llvm.get_host_cpu_features())


def test_an_unknown_architecture_is_refused_by_name(monkeypatch):
    pretend(monkeypatch, "riscv64-unknown-linux-gnu")
    with pytest.raises(NotImplementedError, match="x86_64 and aarch64 CPUs, but this machine is riscv64"):
        host_families()


def test_an_unknown_system_is_refused_by_name(monkeypatch):
    pretend(monkeypatch, "x86_64-unknown-haiku")
    with pytest.raises(NotImplementedError, match="this system is unknown-haiku"):
        named_target("baseline")


def test_apple_silicon_is_aarch64(monkeypatch):
    pretend(monkeypatch, "arm64-apple-darwin23.1.0")
    assert host_families() == ["neon"]
    assert named_target("neon").triple == "aarch64-apple-macosx11.0"
    assert named_target("neon").platform.monotonic_clock == 6


@pytest.mark.parametrize("system", targets.HOST_PLATFORMS, ids=lambda system: system.os)
def test_a_platform_decides_the_object_format(system):
    code = object_code("define void @nothing() { ret void }", Target(FAMILIES["neon"].isa, system))
    assert code.startswith(MAGIC[system.object_format])


def test_a_new_architecture_needs_only_its_description():
    from forno.codegen.kernels.intrinsics import llvm_text

    target = Target(Isa(Architecture("powerpc64le"), "pwr9", "", 16, 32, True, False), targets.LINUX)
    kernel = "def kernel(p):\n    spill(zero_tile(float32, 2, 2, 4), p)\n"
    for code in (object_code(llvm_text(kernel, "kernel", ["float32"], target), target), driver_object("pool", target)):
        assert int.from_bytes(code[18:20], "little") == 21  # ELF's number for 64-bit PowerPC
