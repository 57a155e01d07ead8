"""Fit the polynomials of the vector maths, and print the module that holds them. Needs mpmath.

python scripts/fit_polynomials.py > codegen/kernels/maths/coefficients.py
"""

import mpmath as mp
import numpy as np

mp.mp.dps = 120
NODES, ROUNDS = 200, 6

HEADER = '''"""Coefficients of polynomials P, constant term first, as `scripts/fit_polynomials.py` prints them.

Each is a least-squares fit on Chebyshev nodes, weighted for the relative error of the final result and reweighted by
Lawson's rule towards the least maximum. Coefficients are rounded one at a time, and the later ones fitted again.
"""'''


def solve(rows, values, weights, dtype=None):
    """Weighted least squares; with a dtype, the solution is rounded to it."""
    columns = list(zip(*rows, strict=True))
    weighted = [[w * entry for w, entry in zip(weights, column, strict=True)] for column in columns]
    gram = mp.matrix([[mp.fdot(left, right) for right in columns] for left in weighted])
    moments = mp.matrix([mp.fdot(left, values) for left in weighted])
    if dtype is None:
        return list(mp.lu_solve(gram, moments))
    rounded = []
    for k in range(len(columns)):
        rounded.append(float(np.dtype(dtype).type(mp.lu_solve(gram[k:, k:], moments[k:, 0])[0])))
        moments -= gram[:, k] * rounded[-1]
    return rounded


def fit(function, weight, low, high, terms, dtype):
    """The coefficients for which weight * (P - function) is least, and the greatest value of that error."""
    nodes = [low + (high - low) * (1 + mp.cospi(mp.mpf(2 * k + 1) / (2 * NODES))) / 2 for k in range(NODES)]
    rows = [[scale * x**degree for degree in range(terms)] for x, scale in zip(nodes, map(weight, nodes), strict=True)]
    values = [weight(x) * function(x) for x in nodes]

    def errors(coefficients):
        return [abs(mp.fdot(row, coefficients) - value) for row, value in zip(rows, values, strict=True)]

    weights = [1] * NODES
    for _ in range(ROUNDS):
        weights = [w * error for w, error in zip(weights, errors(solve(rows, values, weights)), strict=True)]
    coefficients = solve(rows, values, weights, dtype)
    return coefficients, max(errors(coefficients))


def atanh_tail(z):
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def scaled_erfc(x):
    return mp.erfc(x) * mp.exp(x * x)


def problems(dtype):
    """By name: the identity that P serves, P's function, the weight, the interval and the number of terms."""
    single = dtype == "float32"
    r, angle, root = mp.mpf("0.3467"), mp.mpf("0.7855"), mp.sqrt(2)
    by_atanh = "2 atanh(s) = 2 s + s**3 P(s**2)", atanh_tail, lambda z: z / 2, 0
    return {
        "EXP": (
            "expm1(r) = r + r**2 P(r)",
            lambda x: (mp.expm1(x) - x) / x**2,
            lambda x: x**2 / mp.expm1(x),
            -r,
            r,
            5 if single else 10,
        ),
        "ERF": (
            "log(erfc(x)) = x P(x) - x",
            lambda x: mp.log(mp.erfc(x)) / x + 1,
            lambda x: x * mp.erfc(x) / mp.erf(x),
            0,
            4 if single else 6,
            10 if single else 23,
        ),
        "ERFC": (
            "erfc(x) = exp(-x**2) t P(t - 1 / 2) with t = 3 / (3 + x)",
            lambda u: scaled_erfc(3 / (u + 0.5) - 3) / (u + 0.5),
            lambda u: (u + 0.5) / scaled_erfc(3 / (u + 0.5) - 3),
            3 / mp.mpf(3 + (10 if single else 27)) - 0.5,
            0.5,
            10 if single else 22,
        ),
        "LOG": (
            "log(1 + f) = f + f**2 P(f)",
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / mp.log1p(f),
            1 / root - 1,
            root - 1,
            8,
        )
        if single
        else (*by_atanh, ((root - 1) / (root + 1)) ** 2, 7),
        "SOFTPLUS": (*by_atanh, mp.mpf(1) / 9, 4 if single else 10),
        "SIN": (
            "sin(r) = r + r**3 P(r**2)",
            lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.sinc(mp.sqrt(z)),
            0,
            angle**2,
            3 if single else 6,
        ),
        "COS": (
            "cos(r) = 1 + r**2 P(r**2)",
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
            0,
            angle**2,
            4 if single else 7,
        ),
    }


def main():
    print(HEADER)
    for name in problems("float32"):
        print(f"\n{name} = {{")
        for dtype in ("float32", "float64"):
            identity, function, weight, low, high, terms = problems(dtype)[name]
            coefficients, error = fit(function, weight, low, high, terms, dtype)
            print(f"    # {identity}, to {float(error):.1e} for P's argument in [{float(low):.3g}, {float(high):.3g}]")
            print(f'    "{dtype}": (')
            for coefficient in coefficients:
                print(f"        {coefficient!r},")
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
