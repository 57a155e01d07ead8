"""theano.grad and its relatives, with attention to kinks and ties."""

import numpy as np
import theano
import theano.tensor as T
from _support import compute, differentiate, each, evaluate, f32, f64, fx, outcome, pattern, randn, text
from theano.ifelse import ifelse
from theano.tensor import nnet


def slopes(point, **functions):
    return evaluate(lambda x: {k: T.grad(f(x).sum(), x) for k, f in functions.items()}, fx(point))


@f64
def case_kinks():
    return slopes(
        [-1, 0, 1],
        abs=abs,
        relu=nnet.relu,
        leaky=lambda x: nnet.relu(x, 0.1),
        maximum=lambda x: T.maximum(x, 0),
        flipped=lambda x: T.maximum(0, x),
        minimum=lambda x: T.minimum(x, 0),
        flipped_min=lambda x: T.minimum(0, x),
        clip=lambda x: T.clip(x, -1, 1),
        switch=lambda x: T.switch(x > 0, x, 0),
    )


@f64
def case_ties_in_max():
    return slopes(
        [[2, 2, 1], [0, 0, 2]], all=T.max, rows=lambda x: x.max(1), columns=lambda x: x.max(0), min=lambda x: x.min(1)
    )


@f64
def case_steps_have_zero_gradient():
    return slopes(
        [-1.2, 0.4, 2.6],
        floor=T.floor,
        round=T.round,
        sgn=T.sgn,
        compare=lambda x: (x > 0) * 2.0,
        cast=lambda x: x * T.cast(x, "int32"),
        argmax=lambda x: x * x.argmax(),
    )


@f64
def case_product_with_zeros():
    return slopes([[2, 3, 4], [2, 0, 4], [0, 3, 0]], rows=lambda x: x.prod(1))


@f64
def case_broadcast_axes_are_summed():
    r, c, s, m = T.row(), T.col(), T.scalar(), T.matrix()
    grads = T.grad(T.sin(m * r + c * s).sum(), [r, c, s, m])
    result = compute([r, c, s, m], dict(zip("rcsm", grads)), [randn(1, 3), randn(2, 1), 0.5, randn(2, 3)])
    return dict(result, row=pattern(grads[0]), column=pattern(grads[1]))


@f64
def case_blocking_and_clipping():
    G = theano.gradient
    return slopes(
        [-2, 0.2, 3],
        zero=lambda x: x * G.zero_grad(x**2),
        disconnected=lambda x: x * G.disconnected_grad(x),
        clip=lambda x: G.grad_clip(x, -1, 1) ** 2 + x,
        scale=lambda x: G.grad_scale(x, -0.5) ** 2,
    )


@f64
def case_consider_constant_and_known_grads():
    def build(x, g):
        h = T.tanh(x)
        cost = (h * x).sum()
        return {
            "constant": T.grad(cost, x, consider_constant=[h]),
            "inner": T.grad(cost, h),
            "known": T.grad(None, x, known_grads={h: g}),
        }

    return evaluate(build, randn(4), randn(4))


@f64
def case_errors_and_containers():
    x, y = T.vector("x"), T.vector("y")
    cost = x.sum()
    return {
        "vector_cost": outcome(lambda: T.grad(x, x)),
        "unrelated": outcome(lambda: T.grad(cost, y)),
        "ignored": T.grad(cost, y, disconnected_inputs="ignore").eval({y: randn(2)}),
        "list": text(type(T.grad(cost, [x])).__name__),
        "tuple": text(type(T.grad(cost, (x,))).__name__),
    }


@f64
def case_second_derivatives():
    def build(x, v):
        cost = T.log(T.exp(x).sum()) + (x**3).sum()
        g = T.grad(cost, x)
        return {
            "hessian": theano.gradient.hessian(cost, x),
            "product": T.grad(T.dot(g, v), x),
            "jacobian": theano.gradient.jacobian(T.tanh(x) * x.sum(), x),
        }

    return evaluate(build, randn(3), randn(3))


@f64
def case_rop_and_lop():
    def build(w, x, dw, dy):
        y = T.tanh(T.dot(x, w))
        return {"rop": T.Rop(y, w, dw), "lop": T.Lop(y, w, dy)}

    return evaluate(build, randn(3, 2), randn(3), randn(3, 2), randn(2))


@f32
def case_mixed_dtypes():
    return evaluate(
        lambda s, d, i: dict(zip(["single", "double", "integer"], T.grad((s * d * i).sum(), [s, d, i]))),
        randn(3),
        randn(3).astype("float64"),
        np.int32([1, 2, 3]),
    )


@f64
def case_through_ifelse():
    def build(x, flag):
        return {"out": ifelse(flag > 0, x**2, T.sin(x))}

    return each(yes=differentiate(build, randn(3), np.int32(1)), no=differentiate(build, randn(3), np.int32(0)))
