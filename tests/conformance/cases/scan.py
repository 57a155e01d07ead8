"""theano.scan and its shorthands: taps, directions, early exit, updates and gradients."""

import numpy as np
import theano
import theano.tensor as T
from _support import differentiate, evaluate, f32, f64, fx, outcome, randn


def scanned(*args, **options):
    return theano.scan(*args, **options)[0]


@f64
def case_argument_order():
    return differentiate(
        lambda xs, ys, h0, w: {"out": scanned(lambda x, y, h, w: T.tanh(T.dot(h, w) + x - 2 * y), [xs, ys], h0, w)},
        randn(4, 2),
        randn(4, 2),
        randn(2),
        randn(2, 2),
    )


@f64
def case_symbolic_step_count():
    def build(a, k):
        powers = scanned(lambda p: p * a, outputs_info=T.ones_like(a), n_steps=k)
        return {"all": powers, "last": powers[-1]}

    return differentiate(build, randn(3), np.int32(4))


@f64
def case_sequences_are_cut_to_the_shortest():
    return differentiate(
        lambda c, x: {"out": scanned(lambda c, n: c * x**n, sequences=[c, T.arange(100)])}, randn(4), fx(1.5)
    )


@f32
def case_several_outputs():
    def build(xs):
        outputs = scanned(lambda x, total, n: (2 * x, total + x, n + 1), xs, [None, T.zeros_like(xs[0]), np.int32(0)])
        return dict(zip(["mapped", "total", "count"], outputs))

    return differentiate(build, randn(3, 2))


@f64
def case_output_taps():
    return differentiate(
        lambda start: {
            "out": scanned(
                lambda older, newer: 0.5 * older + T.sin(newer),
                outputs_info={"initial": start, "taps": [-3, -1]},
                n_steps=5,
            )
        },
        randn(3, 2),
    )


@f64
def case_sequence_taps():
    return differentiate(
        lambda xs: {
            "out": scanned(lambda before, now, after: before * now - after, sequences={"input": xs, "taps": [-2, 0, 1]})
        },
        randn(7),
    )


@f64
def case_backwards_output_is_in_visiting_order():
    return differentiate(
        lambda xs: {"out": scanned(lambda x, h: 0.5 * h + x, xs, T.zeros(()), go_backwards=True)}, randn(4)
    )


@f64
def case_until_includes_the_last_step():
    return evaluate(
        lambda limit: {
            "out": scanned(
                lambda p: (p * 2, theano.scan_module.until(p * 2 > limit)), outputs_info=T.ones(()), n_steps=50
            )
        },
        fx(20),
    )


@f64
def case_shared_variable_updates():
    total = theano.shared(fx(1))
    seen, updates = theano.scan(lambda: (total + 0, {total: total * 2}), n_steps=3)
    kept, lost = theano.function([], seen, updates=updates), theano.function([], seen)
    return {"calls": [kept(), lost(), lost(), kept()], "total": total.get_value()}


@f64
def case_truncated_gradient():
    return differentiate(
        lambda xs, w: {"out": scanned(lambda x, h: T.tanh(w * h + x), xs, T.zeros(()), truncate_gradient=2)},
        randn(5),
        fx(0.8),
    )


@f64
def case_map_reduce_and_folds():
    def build(xs):
        def step(x, h):
            return 2 * h + x

        zero = T.zeros(())
        return {
            "map": theano.map(T.sqr, xs)[0],
            "reduce": theano.reduce(step, xs, zero)[0],
            "foldl": theano.foldl(step, xs, zero)[0],
            "foldr": theano.foldr(step, xs, zero)[0],
        }

    return differentiate(build, randn(4))


@f32
def case_state_may_not_be_narrower_than_the_step():
    xs, w = T.vector(), theano.shared(fx(2))
    return {
        "narrow": outcome(lambda: scanned(lambda x, h: h + x, xs, T.constant(0))),
        "no_length": outcome(lambda: scanned(lambda h: h + 1, outputs_info=xs)),
        "strict": outcome(lambda: scanned(lambda x: x * w, xs, strict=True)),
    }
