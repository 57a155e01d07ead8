"""Shared pieces of the conformance cases: test data, evaluation and probing."""

import functools
import zlib

import lasagne
import numpy as np
import theano
import theano.tensor as T

rng = np.random.RandomState(0)


def _with_floatx(dtype):
    def decorate(case):
        @functools.wraps(case)
        def run():
            number = zlib.crc32(case.__name__.encode()) % 2**31
            rng.seed(number)
            lasagne.random.set_rng(np.random.RandomState(number + 1))
            before = theano.config.floatX
            theano.config.floatX = dtype
            try:
                with np.errstate(all="ignore"):
                    return case()
            finally:
                theano.config.floatX = before

        run.precision = dtype
        return run

    return decorate


# Each sets floatX for one case and starts the generators from the case's name.
f32 = _with_floatx("float32")
f64 = _with_floatx("float64")


def fx(value):
    return np.array(value, dtype=theano.config.floatX)


def randn(*shape):
    return fx(rng.standard_normal(shape))


def uniform(low, high, *shape):
    return fx(rng.uniform(low, high, shape))


def ints(high, *shape):
    return rng.randint(0, high, shape).astype("int32")


def length_mask(lengths, steps):
    return fx(np.arange(steps)[None, :] < np.array(lengths)[:, None])


def text(value):
    return np.array(str(value))


def names(variables):
    return text(" ".join(str(v.name) for v in variables))


def dims(shape):
    """A static shape as an array, with -1 for None."""
    return np.array([-1 if n is None else n for n in shape], dtype="int64")


def pattern(variable):
    """The declared dtype and broadcast pattern, such as 'float32 01'."""
    return text(variable.dtype + " " + "".join("01"[bool(b)] for b in variable.broadcastable))


def outcome(action):
    """'ok', or the kind of error that action() raises."""
    kinds = (
        "MissingInputError",
        "UnusedInputError",
        "DisconnectedInputError",
        "TypeError",
        "ValueError",
        "IndexError",
        "KeyError",
        "AssertionError",
        "RuntimeError",
    )
    try:
        action()
    except Exception as error:
        for base in type(error).__mro__:
            if base.__name__ in kinds:
                return text(base.__name__)
        raise
    return text("ok")


def under(prefix, result):
    return {f"{prefix}.{key}": value for key, value in result.items()}


def each(**results):
    """Merge several results into one, under their keyword names."""
    merged = {}
    for prefix, result in results.items():
        merged.update(under(prefix, result))
    return merged


def state(variables):
    return {"%02d" % i: v.get_value() for i, v in enumerate(variables)}


def symbol(value):
    """A variable of the value's dtype and rank, with no broadcastable axis."""
    value = np.asarray(value)
    return T.TensorType(str(value.dtype), (False,) * value.ndim)()


def compute(inputs, outputs, values):
    function = theano.function(inputs, list(outputs.values()), on_unused_input="ignore")
    return dict(zip(outputs, map(np.array, function(*values))))


def evaluate(build, *values):
    """Values of the dict of expressions that build makes from one variable per value."""
    inputs = [symbol(value) for value in values]
    return compute(inputs, build(*inputs), values)


def _weighted_sum(expression, value):
    """A scalar that depends differently on each element of the expression."""
    weights = np.cos(1.0 + 0.7 * np.arange(value.size)).reshape(value.shape)
    return T.sum(expression * weights.astype(value.dtype))


def _floats(variables):
    return [(i, v) for i, v in enumerate(variables) if v.dtype.startswith("float")]


def differentiate(build, *values):
    """As evaluate, plus KEY.dN: the gradient of a weighted sum of KEY by input N."""
    inputs = [symbol(value) for value in values]
    outputs = build(*inputs)
    result = compute(inputs, outputs, values)
    wrt, grads = _floats(inputs), {}
    for key, output in outputs.items():
        if output.dtype.startswith("float"):
            found = T.grad(_weighted_sum(output, result[key]), [v for _, v in wrt], disconnected_inputs="ignore")
            grads.update(("%s.d%d" % (key, i), g) for (i, _), g in zip(wrt, found))
    result.update(compute(inputs, grads, values))
    return result


def scramble(layer):
    """Give every parameter a value that does not depend on the initialisers."""
    for param in lasagne.layers.get_all_params(layer):
        old = param.get_value()
        low, high = (0.5, 1.5) if "inv_std" in (param.name or "") else (-0.6, 0.6)
        param.set_value(rng.uniform(low, high, old.shape).astype(old.dtype))


def probe(layer, *values, keep=False, **options):
    """Static shape, parameter order, output and gradients of a network.

    values go to the input layers in get_all_layers order, options to get_output.
    Parameters are scrambled first, unless keep is set.
    """
    L = lasagne.layers
    if not keep:
        scramble(layer)
    inputs = [part.input_var for part in L.get_all_layers(layer) if isinstance(part, L.InputLayer)]
    params, trainable = L.get_all_params(layer), L.get_all_params(layer, trainable=True)
    output = L.get_output(layer, **options)
    result = {
        "output_shape": dims(layer.output_shape),
        "params": names(params),
        "param_shapes": text([tuple(map(int, p.get_value().shape)) for p in params]),
        "trainable": names(trainable),
        "regularizable": names(L.get_all_params(layer, regularizable=True)),
    }
    result.update(compute(inputs, {"out": output}, values))
    wrt = {"dx%d" % i: v for i, v in _floats(inputs) if "mask" not in (v.name or "")}
    wrt.update(("d%02d_%s" % (i, p.name), p) for i, p in enumerate(trainable))
    grads = T.grad(_weighted_sum(output, result["out"]), list(wrt.values()), disconnected_inputs="ignore")
    result.update(compute(inputs, dict(zip(wrt, grads)), values))
    return result


def through(make, *shape, **options):
    """probe(make(input layer)) on random data of this shape; the batch size is left open."""
    return probe(make(lasagne.layers.InputLayer((None, *shape[1:]))), randn(*shape), **options)


def train(layer, inputs, loss, updates, batches):
    """Take one step per batch; return the losses and the final parameters."""
    step = theano.function(inputs, loss, updates=updates)
    losses = np.array([step(*batch) for batch in batches])
    params = lasagne.layers.get_all_params(layer)
    return dict(under("param", state(params)), losses=losses, params=names(params))
