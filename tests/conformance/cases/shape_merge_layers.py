"""Layers that rearrange one input or combine several."""

import theano.tensor as T
from _support import each, f32, f64, outcome, probe, randn, through
from lasagne import layers as L


def merged(make, *shapes):
    return probe(make([L.InputLayer(s) for s in shapes]), *[randn(*s) for s in shapes])


@f64
def case_flatten():
    return each(
        default=through(L.FlattenLayer, 2, 3, 2, 2), three=through(lambda below: L.flatten(below, 3), 2, 3, 2, 2)
    )


@f64
def case_reshape():
    return each(
        referring=through(lambda below: L.ReshapeLayer(below, ([0], -1, [1])), 2, 3, 4),
        folding=through(lambda below: L.ReshapeLayer(below, (-1, 4)), 2, 3, 4),
    )


@f64
def case_reshape_with_symbolic_size():
    return through(lambda below: L.ReshapeLayer(below, (2, below.input_var.shape[0], 3)), 4, 6)


@f64
def case_dimshuffle():
    return each(
        add=through(lambda below: L.DimshuffleLayer(below, (2, "x", 0, 1)), 2, 3, 4),
        drop=through(lambda below: L.dimshuffle(below, (0, 2)), 2, 1, 4),
    )


@f32
def case_pad():
    return each(
        even=through(lambda below: L.PadLayer(below, 1), 1, 2, 2, 3),
        uneven=through(lambda below: L.PadLayer(below, [(2, 0), 1], val=-1), 1, 2, 2, 3),
    )


@f64
def case_slice():
    return each(
        index=through(lambda below: L.SliceLayer(below, -1, axis=1), 2, 3, 4),
        range=through(lambda below: L.SliceLayer(below, slice(1, None, 2)), 2, 3, 6),
    )


@f32
def case_concat():
    return each(
        default=merged(L.ConcatLayer, (2, 3), (2, 1), (2, 2)),
        last=merged(lambda ls: L.concat(ls, axis=-1), (2, 2, 3), (2, 2, 2)),
    )


@f64
def case_concat_with_cropping():
    return merged(lambda ls: L.ConcatLayer(ls, cropping=[None, None, "center", "upper"]), (2, 2, 5, 3), (2, 3, 2, 4))


@f64
def case_elementwise():
    return each(
        sum=merged(lambda ls: L.ElemwiseSumLayer(ls, [2, -0.5]), (2, 3), (2, 3)),
        max=merged(lambda ls: L.ElemwiseMergeLayer(ls, T.maximum), *[(2, 3)] * 3),
    )


@f64
def case_bad_shapes():
    a, b = L.InputLayer((2, 3)), L.InputLayer((4, 5))
    return {
        "concat": outcome(lambda: L.ConcatLayer([a, b]).output_shape),
        "sum": outcome(lambda: L.ElemwiseSumLayer([a, b]).output_shape),
        "reshape": outcome(lambda: L.ReshapeLayer(a, (4, -1))),
        "two_open": outcome(lambda: L.ReshapeLayer(a, (-1, -1))),
        "empty": outcome(lambda: L.InputLayer((2, 0))),
    }
