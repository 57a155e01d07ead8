"""An imported decoder's past and present tensors, bound to state."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import forno
import forno.tensor as T
from forno.onnx import KeyValueCache
from tests.support.packages import build, c_program, output_of
from tests.support.plans import cpu, plan_of

WIDTH, CAPACITY = 4, 77
TOKENS = np.random.default_rng(0).normal(size=(2, CAPACITY, WIDTH)).astype("float32")


def decoder(width=WIDTH):
    """Two layers of causal attention, each of which takes its past keys and gives the present ones."""
    rng, new, pasts = np.random.default_rng(1), T.ftensor3("new"), [T.ftensor3(f"past{n}") for n in range(2)]
    hidden, presents = new, []
    for past in pasts:
        weights = forno.shared(rng.normal(size=(WIDTH, WIDTH)).astype("float32") / 2)
        presents.append(keys := T.concatenate([past, hidden @ weights], axis=1))
        is_visible = T.arange(keys.shape[1]) <= past.shape[1] + T.arange(new.shape[1])[:, None]
        scores = T.switch(is_visible, T.matmul(hidden, keys.transpose(0, 2, 1)), -1e9)
        hidden = T.tanh(hidden + T.matmul(T.nnet.softmax(scores, axis=-1), keys))
    shapes = dict.fromkeys(["new", "past0", "past1"], (None, None, width))
    return forno.import_onnx(forno.export_onnx(forno.function([new, *pasts], [hidden, *presents])), shapes=shapes)


def at_once(model, tokens):
    empty = tokens[:, :0]
    return model.outputs[0].eval(dict(zip(model.inputs, (tokens, empty, empty), strict=True)))


def stepper(model, batch_size=1, device=None):
    cache, new = KeyValueCache(model, CAPACITY, batch_size), T.ftensor3("new")
    hidden, updates = cache({"new": new})
    return forno.function([new], hidden, updates=updates, device=device), cache


@pytest.mark.parametrize(("device", "batch_size"), [(None, 1), (None, 2), ("cuda-emulator", 1)])
def test_token_by_token_matches_the_whole_sequence(device, batch_size):
    model, tokens = decoder(), TOKENS[:batch_size, : 7 if device else CAPACITY]
    step, cache = stepper(model, batch_size, device)
    pieces = np.split(tokens, range(3, tokens.shape[1]), axis=1)
    for _ in range(2):
        assert_allclose(np.concatenate([step(each) for each in pieces], 1), at_once(model, tokens), atol=1e-5)
        assert cache.length.get_value() == tokens.shape[1]
        cache.reset()
    assert step.compile_count <= 4


@pytest.mark.cpu
def test_a_step_never_goes_over_the_whole_cache():
    step, cache = stepper(decoder())
    cache.length.set_value(5)
    nests = plan_of(step, TOKENS[:1, :1], backend=cpu()).scheduled.loop_program.nests
    assert not any(loop.extent == CAPACITY for nest in nests for loop in (*nest.loops, *nest.inner_loops))


def test_a_full_cache_refuses_a_call_and_stays_as_it_was():
    step, cache = stepper(decoder())
    step(TOKENS[:1, :-1])
    before = [each.get_value() for each in (cache.length, *cache.variables.values())]
    with pytest.raises(forno.ShapeError, match=f"the cache has room for {CAPACITY} positions"):
        step(TOKENS[:1, :2])
    for variable, value in zip((cache.length, *cache.variables.values()), before, strict=True):
        assert_array_equal(variable.get_value(), value)


def test_what_cannot_be_bound_is_refused():
    x = T.matrix("x")
    with pytest.raises(ValueError, match="no output that appends"):
        KeyValueCache(forno.import_onnx(forno.export_onnx(forno.function([x], x + 1))), 8)
    with pytest.raises(forno.ShapeError, match="axis 2 of past0 is free"):
        KeyValueCache(decoder(width=None), 8)
    with pytest.raises(ValueError, match="capacity must be a positive integer"):
        KeyValueCache(decoder(), 0)
    with pytest.raises(TypeError, match=r"takes the inputs \['new'\]"):
        KeyValueCache(decoder(), 8)()


@pytest.mark.slow
@pytest.mark.cpu
def test_a_c_program_generates_token_by_token(tmp_path):
    model = decoder()
    step, cache = stepper(model)
    functions = {"step": step, "restart": forno.function([], updates={cache.length: 0})}
    build(functions, folder := tmp_path / "talk", shapes={"new": (1, 1, WIDTH)})
    (source := tmp_path / "talk.c").write_text(
        '#include <stdio.h>\n#include "talk.h"\n'
        f"static const float tokens[] = {{{', '.join(map(str, TOKENS[0].ravel()))}}};\n"
        "int main(int count, char **words) {\n"
        "    talk_model *model;\n"
        f"    float out[{WIDTH}];\n"
        "    int64_t shape[3];\n"
        f"    if (talk_create(&model, words[count - 1], 1, {CAPACITY})) return 1;\n"
        f"    for (int i = 0; i < 2 * {CAPACITY}; i++) {{\n"
        f"        if (i == {CAPACITY} && (!talk_step(model, tokens, out, {WIDTH}, shape) || talk_restart(model)))\n"
        "            return 2;\n"
        f"        if (talk_step(model, tokens + {WIDTH} * (i % {CAPACITY}), out, {WIDTH}, shape))\n"
        "            return puts(talk_error(model));\n"
        '        printf("%.8g ", out[0]);\n'
        "    }\n"
        "    return 0;\n"
        "}\n"
    )
    printed = output_of(c_program(source, [folder], tmp_path / "run"), folder / "weights.safetensors")
    assert_allclose(np.array(printed.split(), float), np.tile(at_once(model, TOKENS[:1])[0, :, 0], 2), atol=1e-5)
