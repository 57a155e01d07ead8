"""Convolution and pooling layers, with arguments that the conformance cases do not use."""

import pickle

import numpy as np
import pytest

import forno
import forno.tensor as T
from forno import layers

RNG = np.random.default_rng(0)
LINEAR = {"b": None, "nonlinearity": None}


def source(*shape):
    return layers.InputLayer((None, *shape), T.TensorType("float64", [False] * (len(shape) + 1))("x"))


def output(layer, x):
    result = layers.get_output(layer, x).eval()
    assert all(extent in (None, actual) for extent, actual in zip(layer.output_shape, result.shape, strict=True))
    return result


@pytest.mark.parametrize(
    ("count", "options"),
    [
        (1, {"stride": 3, "num_groups": 2}),
        (2, {"stride": (1, 2), "dilation": (2, 1)}),
        (3, {"stride": 2, "num_groups": 2, "dilation": 2}),
    ],
)
@pytest.mark.parametrize("pad", [0, 1, "same", "full"])
def test_a_transposed_layer_is_the_adjoint_of_a_convolution(count, options, pad):
    x = RNG.standard_normal((2, 4, *[7, 6, 8][:count]))
    forward = getattr(layers, f"Conv{count}DLayer")(source(*x.shape[1:]), 6, 3, pad=pad, **options, **LINEAR)
    y = RNG.standard_normal((2, *forward.output_shape[1:]))
    options = options | LINEAR | {"crop": pad, "W": forward.W, "output_size": x.shape[2:]}
    backward = getattr(layers, f"TransposedConv{count}DLayer")(source(*y.shape[1:]), 4, 3, **options)
    assert np.vdot(output(forward, x), y) == pytest.approx(np.vdot(x, output(backward, y)))


def test_a_transposed_layer_takes_a_symbolic_size():
    size, x = T.lvector("size"), np.ones((1, 2, 3, 3))
    layer = layers.Deconv2DLayer(source(2, None, None), 1, 3, stride=2, output_size=size)
    assert layer.output_shape == (None, 1, None, None)
    assert layers.get_output(layer, x).eval({size: [8, 7]}).shape == (1, 1, 8, 7)


@pytest.mark.parametrize("channelwise", [False, True])
@pytest.mark.parametrize("options", [{"pad": "same"}, {"pad": (0, 2), "stride": (2, 1), "flip_filters": False}])
def test_locally_connected_filters_that_are_all_alike_make_a_convolution(channelwise, options):
    x = RNG.standard_normal((2, 3, 6, 5))
    conv = layers.Conv2DLayer(source(3, 6, 5), 3, 3, num_groups=3 if channelwise else 1, **options)
    local = layers.LocallyConnected2DLayer(source(3, 6, 5), 3, 3, channelwise=channelwise, **options)
    local.W.set_value(np.broadcast_to(conv.W.get_value().squeeze()[..., None, None], local.W.get_value().shape))
    np.testing.assert_allclose(output(local, x), output(conv, x), atol=1e-12)


@pytest.mark.parametrize(
    ("implementation", "rows", "columns"),
    [
        ("fast", [(0, 3), (2, 5), (4, 7)], [(0, 3), (2, 5), (4, 7)]),
        ("kaiming", [(0, 3), (2, 5), (4, 7)], [(0, 3), (2, 6), (5, 8)]),
    ],
)
@pytest.mark.parametrize(("mode", "reduce"), [("max", np.max), ("average_exc_pad", np.mean)])
def test_a_pyramid_pools_images_of_any_size(implementation, rows, columns, mode, reduce):
    x = RNG.standard_normal((2, 3, 7, 8))
    bins = [x[:, :, slice(*row), slice(*column)] for row in rows for column in columns]
    layer = layers.SpatialPyramidPoolingLayer(source(3, None, None), [3, 1], mode, implementation)
    np.testing.assert_allclose(output(layer, x), np.stack([reduce(each, axis=(2, 3)) for each in [*bins, x]], axis=2))


@pytest.mark.parametrize("ignore_border", [False, True])
def test_a_pooling_layer_knows_its_shape(ignore_border):
    for length, size, stride, pad in np.ndindex(4, 3, 4, 2):
        layer = layers.Pool1DLayer(source(1, length + 4), size + 2, stride + 1, pad, ignore_border)
        result = output(layer, np.ones((1, 1, length + 4)))
        assert result.shape[1:] == layer.output_shape[1:]
        assert (result == 1).all()  # no window lies on padding alone


@pytest.mark.parametrize(
    "make",
    [
        lambda below: layers.MaxPool2DLayer(below, 4),
        lambda below: layers.GlobalPoolLayer(below, T.max),
        lambda below: layers.SpatialPyramidPoolingLayer(below, [1]),
    ],
)
def test_a_blank_window_passes_its_gradient_back_once(make):
    below = source(1, 4, 4)
    slope = T.grad(layers.get_output(make(below)).sum(), below.input_var)
    assert slope.eval({below.input_var: np.zeros((1, 1, 4, 4))}).ravel().tolist() == [1] + [0] * 15


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (
            lambda: layers.Conv2DLayer((1, 1, 4, 9), 2, 5, name="c"),
            forno.ShapeError,
            r"'c'.*\(5, 5\) is larger.*\(4, 9\)",
        ),
        (lambda: layers.Conv1DLayer((1, 1, 4), 2, 3, dilation=2), forno.ShapeError, "larger than its image"),
        (lambda: layers.Conv2DLayer((1, 784), 2, 5), forno.ShapeError, r"\(batch, channels, height, width\)"),
        (lambda: layers.Conv2DLayer((1, None, 9, 9), 2, 5), forno.ShapeError, "fixed number of channels"),
        (lambda: layers.Conv2DLayer((1, 3, 9, 9), 4, 5, num_groups=2), forno.ShapeError, "3 channels and 4 filters"),
        (lambda: layers.Conv2DLayer((1, 3, 9, 9), 4, 5, W=np.ones((4, 1, 5, 5))), forno.ShapeError, r"\(4, 3, 5, 5\)"),
        (lambda: layers.Conv2DLayer((1, 3, 9, 9), 4, 5, stride=0, name="c"), ValueError, "'c': stride must be"),
        (lambda: layers.Conv2DLayer((1, 3, 9, 9), 4, 2.5, name="c"), TypeError, "'c': for filter_size"),
        (lambda: layers.Conv2DLayer((1, 3, 9, 9), 4, 3, pad="half"), ValueError, "not 'half'"),
        (lambda: layers.Conv1DLayer((1, 3, None), 4, 3, untie_biases=True), forno.ShapeError, "untied biases"),
        (lambda: layers.Deconv2DLayer((1, 3, 4, 4), 4, 3, 2, output_size=11), forno.ShapeError, r"at least \(9, 9\)"),
        (lambda: layers.Deconv2DLayer((1, 3, 1, 1), 4, 2, crop=1), forno.ShapeError, "leaves nothing"),
        (lambda: layers.MaxPool2DLayer((1, 3, 1, 4), 2, name="p"), forno.ShapeError, "'p'.*larger than its image"),
        (lambda: layers.Pool1DLayer((1, 3, 4), 2, mode="mean"), ValueError, "not 'mean'"),
        (lambda: layers.Pool1DLayer((1, 3, 4), 2, pad=2), ValueError, "smaller than pool_size"),
    ],
)
def test_a_mistake_is_explained_at_the_layer(make, error, message):
    with pytest.raises(error, match=rf"test_images.py:\d+: .*{message}"):
        make()


@pytest.mark.parametrize(("shape", "message"), [((1, 2, 5, 5), "as many channels"), ((1, 3, 5, 2), "not be larger")])
def test_an_image_that_does_not_fit_names_the_layer(shape, message):
    below = layers.InputLayer((None, 3, None, None))
    predict = forno.function([below.input_var], layers.get_output(layers.Conv2DLayer(below, 2, 3, name="edges")))
    with pytest.raises(forno.ShapeError, match=f"layer 'edges'.*{message}"):
        predict(np.ones(shape, "float32"))


def test_a_convnet_pickles():
    net, x = (
        layers.MaxPool2DLayer(layers.batch_norm(layers.Conv2DLayer(source(1, 6, 6), 2, 3)), 2),
        RNG.random((2, 1, 6, 6)),
    )
    assert np.array_equal(output(pickle.loads(pickle.dumps(net)), x), output(net, x))
