"""theano.function, shared variables, dtype promotion and input conversion."""

import pickle
from collections import OrderedDict

import numpy as np
import theano
import theano.tensor as T
from _support import f32, f64, fx, outcome, randn, state, text


def promotions():
    s, d, i, b = T.fvector(), T.dvector(), T.ivector(), T.bvector()
    found = {
        "s+1": s + 1,
        "s*0.1": s * 0.1,
        "s*0.5": s * 0.5,
        "s*1000": s * 1000,
        "s*100000": s * 100000,
        "s*np64": s * np.float64(0.5),
        "s+d": s + d,
        "s+i": s + i,
        "s+b": s + b,
        "s/size": s / s.shape[0],
        "i/i": i / i,
        "b/b": b / b,
        "i*0.5": i * 0.5,
        "b*0.5": b * 0.5,
        "b+200": b + 200,
        "s*bool": s * (s > 0),
        "exp(i)": T.exp(i),
        "exp(b)": T.exp(b),
        "s*shared": s * theano.shared(0.5),
        "s**2": s**2,
    }
    found.update((f"constant({c!r})", T.constant(c)) for c in [1, 200, 70000, 0.5, 0.1, [1, 2]])
    return {key.replace("/", " over "): text(v.dtype) for key, v in found.items()}


def accepts(variable, value, **options):
    return outcome(lambda: theano.function([variable], variable * 1, **options)(value))


@f64
def case_updates_are_simultaneous():
    a, b = theano.shared(fx([1, 2])), theano.shared(fx([10, 20]))
    swap = theano.function([], a, updates=[(a, b), (b, a)])
    grow = theano.function([], [a, b], updates=OrderedDict([(a, a + b), (b, a - b)]))
    seen = {"swap": swap(), "first": grow(), "second": grow()}
    return dict(seen, **state([a, b]))


@f64
def case_update_reads_its_own_target():
    m, v = theano.shared(randn(3, 3)), theano.shared(randn(5))
    f = theano.function([], [], updates=[(m, m.T + T.dot(m, m)), (v, v[::-1] - 0.5 * v)])
    f()
    f()
    return state([m, v])


@f32
def case_bad_updates():
    s, x = theano.shared(randn(2)), T.vector()

    def attempt(updates):
        return outcome(lambda: theano.function([x], x, updates=updates))

    return {
        "upcast": attempt([(s, s * np.float64(2))]),
        "rank": attempt([(s, s.sum())]),
        "twice": attempt([(s, s + 1), (s, s + 2)]),
        "not_shared": attempt([(x, x + 1)]),
    }


@f64
def case_givens():
    x, y, s = T.vector(), T.vector(), theano.shared(fx([1, 2]))
    h = T.exp(x)
    out = h * s
    return {
        "input": theano.function([y], out, givens={x: 2 * y})([0, 1]),
        "shared": theano.function([x, y], out, givens=[(s, y)])([0, 1], [5, 6]),
        "inner": theano.function([y], out, givens={h: y})([3, 4]),
        "array": theano.function([], out, givens={x: fx([1, 0])})(),
        "kept": s.get_value(),
    }


@f64
def case_borrowing():
    source = fx([1, 2, 3])
    copied, aliased = theano.shared(source), theano.shared(source, borrow=True)
    source += 10
    result = {"copied": copied.get_value(), "aliased": aliased.get_value()}
    copied.get_value()[0] = -1
    copied.get_value(borrow=True)[1] = -2
    result["edited"] = copied.get_value()
    copied.set_value(source)
    source += 10
    return dict(result, set_copies=copied.get_value())


@f64
def case_results_are_never_overwritten():
    x, s = T.vector(), theano.shared(fx([1, 2]))
    f = theano.function([x], [x, x * 2, s], updates={s: s + x})
    given = fx([3, 4])
    first, second = f(given), f(given + 1)
    first[0][0] = second[2][0] = 99
    return {"given": given, "first": first, "second": second, "state": s.get_value()}


@f64
def case_shapes_may_change():
    s, x = theano.shared(fx([1, 2])), T.vector()
    total, append = theano.function([], s.sum()), theano.function([x], s.shape, updates={s: T.concatenate([s, x])})
    result = {"before": total(), "shapes": [append([5]), append([]), append([6, 7])]}
    result["grown"] = s.get_value()
    s.set_value([9])
    return dict(result, after=total(), rank=outcome(lambda: s.set_value(randn(2, 2))))


@f32
def case_promotion_under_float32():
    return promotions()


@f64
def case_promotion_under_float64():
    return promotions()


@f32
def case_shared_dtypes():
    single = theano.shared(fx(1))
    result = {
        "float": theano.shared(0.1).get_value(),
        "int": theano.shared(3).get_value(),
        "array": theano.shared(np.zeros(2)).get_value(),
        "python_float": outcome(lambda: single.set_value(0.1)),
        "double": outcome(lambda: theano.shared(randn(2)).set_value(np.zeros(2))),
    }
    return dict(result, single=single.get_value())


@f32
def case_input_conversion():
    return {
        "double_array": accepts(T.fvector(), np.ones(2)),
        "downcast": accepts(T.fvector(), np.ones(2), allow_input_downcast=True),
        "float_list": accepts(T.fvector(), [0.1]),
        "python_float": accepts(T.fscalar(), 0.1),
        "int64_array": accepts(T.ivector(), np.int64([1])),
        "ints": accepts(T.ivector(), [1]),
        "fraction": accepts(T.ivector(), [1.5]),
        "overflow": accepts(T.bscalar(), 300),
        "upcast": accepts(T.dvector(), np.int32([1])),
        "rank": accepts(T.fmatrix(), [1]),
        "int32_to_single": accepts(T.fvector(), np.int32([1])),
        "tall_row": accepts(T.frow(), randn(2, 2)),
    }


@f64
def case_missing_and_unused_inputs():
    x, y, s = T.scalar("x"), T.scalar("y"), theano.shared(1.0)
    f = theano.function([x, y], x, on_unused_input="ignore")
    return {
        "missing": outcome(lambda: theano.function([x], x + y)),
        "unused": outcome(lambda: theano.function([x, y], x * 2)),
        "shared": outcome(lambda: theano.function([s], s * 2)),
        "ignored": f(1, 2),
        "too_few": outcome(lambda: f(1)),
        "too_many": outcome(lambda: f(1, 2, 3)),
    }


@f64
def case_calling_conventions():
    x, y = T.scalar("x"), T.scalar("y")
    f = theano.function([x, theano.In(y, value=10)], x - y)
    kinds = [type(theano.function([x], out)(1)).__name__ for out in (x, [x], (x, x), {"k": x})]
    return {
        "default": f(1),
        "given": f(1, 2),
        "again": f(1),
        "keywords": f(y=3, x=7),
        "kinds": text(kinds),
        "dict": theano.function([x], {"twice": 2 * x})(4)["twice"],
        "eval": (x * y).eval({x: 2, y: 4}),
    }


@f64
def case_default_update_and_clone():
    count, x, y = theano.shared(0), T.vector(), T.vector()
    count.default_update = count + 1
    f, still = theano.function([], count), theano.function([], count, no_default_updates=True)
    return {
        "counts": [f(), f(), still(), still(), f()],
        "clone": theano.clone(T.exp(x) + x, replace={x: y * 2}).eval({y: fx([0, 1])}),
    }


@f64
def case_errors_at_run_time():
    m, i, s = T.matrix(), T.ivector(), theano.shared(0)
    rows = theano.function([m, i], m[i], updates={s: s + 1})
    return {
        "index": outcome(lambda: rows(randn(2, 2), [2])),
        "not_updated": s.get_value(),
        "dot": outcome(lambda: theano.function([m], T.dot(m, m))(randn(2, 3))),
        "reshape": outcome(lambda: theano.function([m], m.reshape((5,)))(randn(2, 3))),
        "usable": rows(fx([[1, 2], [3, 4]]), [1]),
    }


@f64
def case_pickling():
    s, x = theano.shared(fx([1, 2]), name="s"), T.vector()
    f = theano.function([x], s * x, updates={s: s + 1})
    f([1, 1])
    twin, copy = pickle.loads(pickle.dumps(f)), pickle.loads(pickle.dumps(s))
    return {
        "twin": [twin([1, 1]), twin([1, 1])],
        "original": s.get_value(),
        "copy": copy.get_value(),
        "name": text(copy.name),
    }
