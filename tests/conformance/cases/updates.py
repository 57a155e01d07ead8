"""Every update rule over five steps, with its internal state, in both precisions."""

import theano
import theano.tensor as T
from _support import each, evaluate, f32, f64, fx, names, outcome, randn, state, text
from lasagne import updates as U


def descend(rule, shape=(3, 2), scale=1):
    """rule(loss, params) -> updates. The gradients shrink, grow and change sign."""
    w, b = theano.shared(randn(*shape), "w"), theano.shared(randn(shape[-1]), "b")
    x = T.scalar()
    loss = scale * x * (T.sin(w + b) + 0.3 * w**2).sum()
    updates = rule(loss, [w, b])
    step = theano.function([x], loss, updates=updates)
    result = {
        "losses": [step(k) for k in (2, 0.125, -0.5, 1, 0.25)],
        "order": names(updates),
        "kind": text(type(updates).__name__),
    }
    return dict(result, **state(updates))


def defaults_and(rule, **options):
    rate = {"learning_rate": 0.1} if rule in (U.sgd, U.momentum, U.nesterov_momentum) else {}
    return each(
        default=descend(lambda loss, params: rule(loss, params, **rate)),
        tuned=descend(lambda loss, params: rule(loss, params, **options)),
    )


@f32
def case_sgd_float32():
    return defaults_and(U.sgd, learning_rate=0.37)


@f64
def case_sgd_float64():
    return defaults_and(U.sgd, learning_rate=0.37)


@f32
def case_momentum_float32():
    return defaults_and(U.momentum, learning_rate=0.05, momentum=0.5)


@f64
def case_momentum_float64():
    return defaults_and(U.momentum, learning_rate=0.05, momentum=0.5)


@f32
def case_nesterov_momentum_float32():
    return defaults_and(U.nesterov_momentum, learning_rate=0.2, momentum=0.6)


@f64
def case_nesterov_momentum_float64():
    return defaults_and(U.nesterov_momentum, learning_rate=0.2, momentum=0.6)


@f32
def case_adagrad_float32():
    return defaults_and(U.adagrad, learning_rate=0.1, epsilon=0.3)


@f64
def case_adagrad_float64():
    return defaults_and(U.adagrad, learning_rate=0.1, epsilon=0.3)


@f32
def case_rmsprop_float32():
    return defaults_and(U.rmsprop, learning_rate=0.05, rho=0.6, epsilon=0.2)


@f64
def case_rmsprop_float64():
    return defaults_and(U.rmsprop, learning_rate=0.05, rho=0.6, epsilon=0.2)


@f32
def case_adadelta_float32():
    return defaults_and(U.adadelta, learning_rate=0.5, rho=0.7, epsilon=0.1)


@f64
def case_adadelta_float64():
    return defaults_and(U.adadelta, learning_rate=0.5, rho=0.7, epsilon=0.1)


@f32
def case_adam_float32():
    return defaults_and(U.adam, learning_rate=0.1, beta1=0.6, beta2=0.8, epsilon=0.2)


@f64
def case_adam_float64():
    return defaults_and(U.adam, learning_rate=0.1, beta1=0.6, beta2=0.8, epsilon=0.2)


@f32
def case_adamax_float32():
    return defaults_and(U.adamax, learning_rate=0.1, beta1=0.7, beta2=0.5, epsilon=0.2)


@f64
def case_adamax_float64():
    return defaults_and(U.adamax, learning_rate=0.1, beta1=0.7, beta2=0.5, epsilon=0.2)


@f32
def case_amsgrad_float32():
    return defaults_and(U.amsgrad, learning_rate=0.1, beta1=0.5, beta2=0.6, epsilon=0.1)


@f64
def case_amsgrad_float64():
    return defaults_and(U.amsgrad, learning_rate=0.1, beta1=0.5, beta2=0.6, epsilon=0.1)


@f64
def case_norm_constraints():
    return evaluate(
        lambda m, k: dict(
            zip(["total0", "total1"], U.total_norm_constraint([m, k], 2)),
            dense=U.norm_constraint(m, 1.5),
            conv=U.norm_constraint(k, 2),
            rows=U.norm_constraint(m, 1, norm_axes=(1,)),
            below=U.total_norm_constraint([m], 100, epsilon=0.5)[0],
        ),
        randn(3, 4),
        randn(3, 2, 2, 1),
    )


@f32
def case_learning_rate_variables():
    return dict(
        descend(lambda loss, params: U.momentum(loss, params, theano.shared(fx(0.1)))),
        double_rate=outcome(lambda: descend(lambda loss, p: U.sgd(loss, p, theano.shared(0.1)))),
    )
