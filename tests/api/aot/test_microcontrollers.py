"""Libraries for microcontrollers, linked with no C library and run under QEMU."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno.aot.c.linking import BuildError
from forno.aot.freestanding.microcontroller import STACK_BYTES
from forno.aot.freestanding.toolchain import Toolchain
from tests.support.deployed import MODELS, STEPS, TOLERANCE, batch, classifier, reference, training_steps
from tests.support.packages import output_of

pytest.importorskip("ziglang")
pytestmark = pytest.mark.cpu

BOARD = "qemu-system-arm -display none -nic none -chardev stdio,id=out -semihosting-config enable=on,chardev=out -M"
EMULATORS = {
    "cortex-m4": f"{BOARD} mps2-an386 -kernel",
    "cortex-m55": f"{BOARD} mps3-an547 -kernel",
    "riscv32": "qemu-riscv32",
}
MEMORY_MAP = """
ENTRY(_start)
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .data 0x20000000 : { *(.data*) *(.bss*) }
    /DISCARD/ : { *(.ARM.ex*) }
}
"""
# The buffer is misaligned, and the word after it must stay as it is.
START = """
#include "net.h"
static struct { char before, buffer[NET_BUFFER_BYTES], after[4]; } ram;
static net_model *model;
static union { float value; uint32_t bits; } result;
typedef int Step(net_model *, const float *, const int32_t *, float *);
static void steps(Step *train, const float *x, const int32_t *y) {
    for (int step = 0; step < STEPS; step++) print(train(model, x, y, &result.value) ? ~0u : result.bits);
}
"""


def needs(target):
    if not shutil.which(emulator := EMULATORS[target].split()[0]):
        pytest.skip(f"needs {emulator}")


def arrays(name, x, y):
    floats, labels = (", ".join(map(repr, each.ravel().tolist())) for each in (x, y))
    return f"static const float {name}_x[] = {{{floats}}};\nstatic const int32_t {name}_y[] = {{{labels}}};\n"


def words_printed(folder, target, data, body):
    """Runs `body` on a model that has been created."""
    program = (
        "static void program(void) { if (net_create_in(&model, ram.buffer, NET_BUFFER_BYTES)) stop();\n"
        f"{body}\nprint(ram.after[0] | ram.after[1] | ram.after[2] | ram.after[3]); }}"
    )
    board = Path(__file__).with_name("board.c").read_text()
    (folder / "main.c").write_text(f"#define STEPS {STEPS}\n{board}{START}{data}{program}")
    (folder / "map.ld").write_text(MEMORY_MAP)
    options = ["-Os", "-Wl,--gc-sections", *(["-T", "map.ld"] if "cortex" in target else [])]
    output_of(*Toolchain(target).compiler, *options, "main.c", "libnet.a", "-o", "main.elf", cwd=folder)
    printed = output_of(*EMULATORS[target].split(), folder / "main.elf", timeout=60, input="")
    *words, overrun, stack = (int(word, 16) for word in printed.split())
    assert overrun == 0
    assert stack < STACK_BYTES
    return np.array(words, "uint32")


@pytest.mark.slow
@pytest.mark.parametrize("target", EMULATORS)
def test_three_models_train_as_they_do_here(target, tmp_path):
    needs(target)
    functions, shapes = training_steps()
    folder = forno.compile(functions, tmp_path / "net", target=target, shapes=shapes)
    data = "".join(arrays(name, *batch(name)) for name in MODELS)
    words = words_printed(folder, target, data, "".join(f"steps(net_{x}, {x}_x, {x}_y);" for x in MODELS))
    expected = [loss for name in MODELS for loss in reference(name)]
    np.testing.assert_allclose(words.view("float32"), expected, rtol=0, atol=TOLERANCE)


@pytest.mark.slow
def test_a_perceptron_trains_in_32_kb_of_code_and_48_kb_of_ram(tmp_path, capsys):
    needs("cortex-m4")
    folder = forno.compile(classifier("perceptron"), tmp_path / "net", target="cortex-m4", ram=48_000)
    report = capsys.readouterr().out.replace(",", "")
    flash, weights = map(int, re.search(r"(\d+) bytes of flash: .* (\d+) of weights", report).groups())
    assert flash - weights < 32_000
    body = """
        static char file[NET_FILE_BYTES];
        static float bad[64] = {__builtin_nanf("")};
        print(net_save_bytes(model, file, sizeof file));
        print(net_train(model, bad, one_y, &result.value) - NET_ERROR_LOSS);
        print(net_train(model, one_x, (int32_t[]){10}, &result.value) - NET_ERROR_INDEX);
        steps(net_train, one_x, one_y);
        print(net_load_bytes(model, file, sizeof file));
        steps(net_train, one_x, one_y);
    """
    words = words_printed(folder, "cortex-m4", arrays("one", *batch("perceptron", 1)), body)
    expected = [0, 0, 0, *reference("perceptron", 1), 0, *reference("perceptron", 1)]
    np.testing.assert_allclose(words.view("float32"), expected, rtol=0, atol=TOLERANCE)
    assert not words[[0, 1, 2, 3 + STEPS]].any()


def lookup():
    x, table = T.scalar("x"), forno.shared(np.arange(20_000, dtype="float32"), "table")
    return {"look": forno.function([x], table[T.cast(x, "int32")] + T.arctan(x) + x**x)}


@pytest.mark.slow
def test_frozen_weights_stay_in_flash_unless_the_buffer_holds_them(tmp_path):
    needs("cortex-m4")
    folder = forno.compile(lookup(), tmp_path / "net", target="cortex-m4", ram=6000)
    body = """
        static float table[20000];
        static char large[NET_UNFROZEN_BYTES];
        print(net_get_variable(model, "table", table, sizeof table));
        print(net_set_variable(model, "table", table, sizeof table));
        table[2] = 100;
        print(net_set_variable(model, "table", table, sizeof table));
        net_look(model, 2.5f, &result.value), print(result.bits);
        print(net_create_in(&model, large, NET_BUFFER_BYTES - 1));
        print(net_create_in(&model, large, sizeof large) | net_set_variable(model, "table", table, sizeof table));
        net_look(model, 2.5f, &result.value), print(result.bits);
    """
    words = words_printed(folder, "cortex-m4", "", body)
    assert words[[0, 1, 2, 4, 5]].tolist() == [0, 0, 6, 6, 0]
    np.testing.assert_allclose(words[[3, 6]].view("float32") - np.arctan(2.5) - 2.5**2.5, [2, 100], atol=1e-5)


@pytest.mark.slow
def test_an_int8_model_predicts_as_it_does_here(tmp_path):
    needs("cortex-m4")
    x, y = batch("perceptron", 50)
    small = forno.quantize(classifier("perceptron")["predict"], x, tolerance=1)
    folder = forno.compile({"predict": small}, tmp_path / "net", target="cortex-m4")
    assert re.search(r"int8 of shape \[\d+, \d+\], frozen", (folder / "net.h").read_text())
    body = """
        float scores[10];
        net_predict(model, one_x, scores, 10, NULL);
        for (int each = 0; each < 10; each++) result.value = scores[each], print(result.bits);
    """
    words = words_printed(folder, "cortex-m4", arrays("one", x[0], y[0]), body)
    np.testing.assert_allclose(words.view("float32"), small(x[:1])[0], rtol=0, atol=TOLERANCE)


def test_what_a_microcontroller_cannot_do_is_refused(tmp_path):
    x, rows, folder = T.matrix("x"), T.iscalar("rows"), tmp_path / "net"
    with pytest.raises(ValueError, match=r"needs fixed shapes, but 'f' takes \(n, n2\)"):
        forno.compile({"f": forno.function([x], x.sum())}, folder, target="riscv32")
    with pytest.raises(ValueError, match="buffer has a fixed size"):
        forno.compile({"f": forno.function([rows], T.arange(rows).cumsum().sum())}, folder, target="riscv32")
    with pytest.raises(BuildError, match=r"does not fit in 3,000 bytes. It needs [\d,]+ bytes of RAM"):
        forno.compile(lookup(), folder, target="cortex-m4", ram=3000)
    for option, message in ({"threads": 2}, "has one thread"), ({"wheel_version": "1.0"}, "has no Python"):
        with pytest.raises(ValueError, match=f"cortex-m4 {message}"):
            forno.compile(lookup(), folder, target="cortex-m4", **option)
    with pytest.raises(ValueError, match="ram is for a microcontroller"):
        forno.compile(lookup(), folder, ram=3000)
    assert not folder.exists()
