"""Convolution and pooling: layers and the Theano functions under them."""

from _support import differentiate, each, evaluate, f32, f64, outcome, probe, randn, through, uniform
from lasagne import layers as L
from theano.tensor import nnet
from theano.tensor.signal import pool


def conv(kind, shape, *args, **options):
    options.setdefault("nonlinearity", None)
    return through(lambda below: kind(below, *args, **options), *shape)


def pooled(kind, shape, *args, **options):
    return through(lambda below: kind(below, *args, **options), *shape)


@f32
def case_conv2d_defaults():
    return through(lambda below: L.Conv2DLayer(below, 3, (3, 2)), 2, 2, 5, 6)


@f64
def case_conv2d_padding():
    return each(
        same=conv(L.Conv2DLayer, (2, 2, 4, 5), 2, (3, 5), pad="same"),
        full=conv(L.Conv2DLayer, (1, 2, 3, 4), 2, (2, 3), pad="full"),
        pair=conv(L.Conv2DLayer, (2, 1, 3, 3), 2, 2, pad=(0, 3)),
        even={"same": outcome(lambda: conv(L.Conv2DLayer, (1, 1, 4, 4), 1, 2, pad="same"))},
    )


@f64
def case_conv2d_stride_leaves_a_remainder():
    return conv(L.Conv2DLayer, (2, 2, 8, 7), 3, 3, stride=(2, 3), pad=1)


@f64
def case_conv2d_without_flipping():
    return conv(L.Conv2DLayer, (2, 2, 4, 5), 2, (2, 3), flip_filters=False, untie_biases=True)


@f64
def case_conv2d_groups():
    return conv(L.Conv2DLayer, (2, 4, 4, 4), 6, 3, num_groups=2)


@f64
def case_dilated():
    return conv(L.DilatedConv2DLayer, (2, 2, 7, 8), 3, (3, 2), dilation=(2, 3))


@f64
def case_transposed():
    return each(
        plain=conv(L.TransposedConv2DLayer, (2, 2, 3, 2), 3, (2, 3)),
        strided=conv(L.TransposedConv2DLayer, (2, 3, 3, 3), 2, 4, stride=2, crop=1),
    )


@f64
def case_transposed_output_size():
    return conv(L.Deconv2DLayer, (2, 2, 3, 3), 2, 3, stride=2, crop="same", output_size=(6, 5), flip_filters=True)


@f64
def case_conv1d():
    return each(
        valid=conv(L.Conv1DLayer, (2, 3, 7), 2, 3), strided=conv(L.Conv1DLayer, (2, 2, 8), 3, 3, stride=2, pad="same")
    )


@f64
def case_conv3d():
    return conv(L.Conv3DLayer, (2, 2, 4, 3, 5), 2, (2, 2, 3), stride=(1, 1, 2), pad=(1, 0, 0))


@f64
def case_locally_connected():
    return conv(L.LocallyConnected2DLayer, (2, 2, 3, 4), 2, 3)


@f64
def case_theano_conv2d():
    return differentiate(
        lambda x, w: {
            "valid": nnet.conv2d(x, w),
            "half_even": nnet.conv2d(x, w, border_mode="half"),
            "full": nnet.conv2d(x, w, border_mode="full", subsample=(2, 2), filter_flip=False),
            "dilated": nnet.conv2d(x, w, border_mode=1, filter_dilation=(2, 1)),
        },
        randn(2, 2, 5, 4),
        randn(3, 2, 2, 2),
    )


@f32
def case_max_pool_odd_sizes():
    return each(
        dropped=pooled(L.MaxPool2DLayer, (2, 2, 5, 7), 2),
        kept=pooled(L.MaxPool2DLayer, (2, 2, 5, 7), (2, 3), ignore_border=False),
    )


@f64
def case_max_pool_overlapping():
    return each(
        dropped=pooled(L.MaxPool2DLayer, (1, 2, 6, 7), 3, stride=2),
        kept=pooled(L.MaxPool2DLayer, (1, 2, 6, 7), 3, stride=2, ignore_border=False),
    )


@f64
def case_max_pool_padding_never_wins():
    layer = L.MaxPool2DLayer(L.InputLayer((None, 2, 4, 5)), 3, stride=2, pad=1)
    return probe(layer, uniform(-3, -1, 1, 2, 4, 5))


@f64
def case_average_pool():
    inside = L.Pool2DLayer(L.InputLayer((None, 2, 5, 4)), 3, 2, pad=1, mode="average_exc_pad")
    return each(
        padded=pooled(L.Pool2DLayer, (1, 2, 5, 4), 3, 2, pad=1, mode="average_inc_pad"),
        plain=pooled(L.Pool2DLayer, (2, 1, 5, 4), 2, mode="average_exc_pad"),
        inside=evaluate(lambda x: {"out": L.get_output(inside, x)}, randn(1, 2, 5, 4)),
    )


@f64
def case_theano_pool_2d():
    return differentiate(
        lambda x: {
            "default": pool.pool_2d(x, (2, 2)),
            "sum": pool.pool_2d(x, (2, 3), True, mode="sum"),
            "partial": pool.pool_2d(x, (3, 3), False, mode="average_exc_pad"),
            "matrix": pool.pool_2d(x[0], ws=(2, 2), ignore_border=True, stride=(1, 2)),
        },
        randn(2, 5, 7),
    )


@f64
def case_pool_1d_and_3d():
    return each(
        line=pooled(L.MaxPool1DLayer, (2, 2, 7), 3, stride=2, pad=1),
        volume=pooled(L.MaxPool3DLayer, (1, 2, 4, 5, 3), (2, 2, 1)),
    )


@f64
def case_global_and_feature_pools():
    return each(
        mean=pooled(L.GlobalPoolLayer, (2, 3, 2, 4)),
        maxout=pooled(L.FeaturePoolLayer, (2, 6, 2), 3),
        winner=pooled(L.FeatureWTALayer, (2, 6, 2), 2),
    )


@f64
def case_upscale():
    return each(
        repeat=pooled(L.Upscale2DLayer, (1, 2, 2, 3), (2, 3)),
        dilate=pooled(L.Upscale2DLayer, (1, 2, 2, 3), 2, mode="dilate"),
        line=pooled(L.Upscale1DLayer, (2, 1, 3), 3),
    )
