"""Batch normalisation with its running statistics, and the other normalisers."""

import theano
from _support import each, f32, f64, names, probe, randn, state, text, through
from lasagne import layers as L


def running(net, shapes, **options):
    """Outputs over several batches, then the stored statistics and a deterministic pass."""
    x = L.get_all_layers(net)[0].input_var
    f = theano.function([x], L.get_output(net, **options))
    result = {"out%d" % i: f(2 * randn(*shape) + 1) for i, shape in enumerate(shapes)}
    result["test"] = theano.function([x], L.get_output(net, deterministic=True))(randn(*shapes[0]))
    return dict(result, **state(L.get_all_params(net)))


@f64
def case_training_pass():
    return through(L.BatchNormLayer, 5, 3)


@f32
def case_training_pass_on_images():
    return through(L.BatchNormLayer, 3, 2, 3, 2)


@f64
def case_deterministic_pass():
    return through(L.BatchNormLayer, 2, 3, 4, deterministic=True)


@f64
def case_running_statistics():
    return running(L.BatchNormLayer(L.InputLayer((None, 3))), [(4, 3), (6, 3), (1, 3)])


@f32
def case_update_and_use_flags():
    def net():
        return L.BatchNormLayer(L.InputLayer((None, 2)), alpha=0.5)

    shapes = [(4, 2)] * 2
    return each(
        frozen=running(net(), shapes, batch_norm_update_averages=False),
        stored=running(net(), shapes, batch_norm_use_averages=True),
        refresh=running(net(), shapes, deterministic=True, batch_norm_update_averages=True),
    )


@f64
def case_wrapper_moves_bias_and_nonlinearity():
    net = L.batch_norm(L.DenseLayer(L.InputLayer((None, 3)), 4, name="d"))
    layers = L.get_all_layers(net)
    return dict(
        probe(net, randn(5, 3)),
        kinds=text([type(part).__name__ for part in layers]),
        names=names(layers),
        bias_removed=layers[1].b is None,
    )


@f32
def case_local_response():
    return through(lambda below: L.LocalResponseNormalization2DLayer(below, alpha=0.3, n=3), 2, 5, 2, 2)


@f64
def case_layer_norm():
    return through(lambda below: L.layer_norm(L.DenseLayer(below, 4)), 3, 5)


@f64
def case_instance_norm():
    return through(lambda below: L.instance_norm(L.NINLayer(below, 3)), 2, 2, 3, 3)
