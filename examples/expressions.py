"""The first steps: expressions, functions, gradients, and a variable that keeps its value between calls."""

import forno
import forno.tensor as T

# An expression only describes a computation. `function` turns it into machine code.
a, b = T.matrix("a"), T.matrix("b")
print("a + b =", forno.function([a, b], a + b)([[1, 2], [3, 4]], [[10, 20], [30, 40]]).tolist())

# A gradient is another expression, so it has a gradient too.
x = T.dscalar("x")
wave = T.exp(T.sin(x**2))
slope = T.grad(wave, x)
curve = forno.function([x], [wave, slope, T.grad(slope, x)])
print(f"{forno.pp(wave)} and its two derivatives at 1:", *(f"{value:.4f}" for value in curve(1.0)))

# Each call first computes its outputs, and then applies its updates.
position = forno.shared(0.0, "position")
cost = (position - 3) ** 2
descend = forno.function([], cost, updates={position: position - 0.25 * T.grad(cost, position)})
while descend() > 1e-10:
    pass
print(f"(position - 3) ** 2 is least at {position.get_value():.4f}")
