"""A physics-informed network for Burgers' equation, trained in float64 by SciPy's L-BFGS.

The equation is u_t + u * u_x = VISCOSITY * u_xx, with u(x, 0) = -sin(pi * x) and u(-1, t) = u(1, t) = 0.
"""

import numpy as np
from scipy.optimize import minimize

import forno
import forno.tensor as T
from command_line import parser_with
from forno import layers, nonlinearities

VISCOSITY = 0.1 / np.pi


def exact(x, t):
    """The solution by the Cole-Hopf transformation, whose integrals Gauss-Hermite quadrature gives."""
    nodes, weights = np.polynomial.hermite.hermgauss(100)
    angles = np.pi * (x[:, None] - np.sqrt(4 * VISCOSITY * t[:, None]) * nodes)
    heat = weights * np.exp(-np.cos(angles) / (2 * np.pi * VISCOSITY))
    return -(np.sin(angles) * heat).sum(axis=1) / heat.sum(axis=1)


iterations = parser_with(__doc__, "iterations", 1000).parse_args().iterations
forno.config.floatX = "float64"
forno.seed(0)
random = np.random.default_rng(0)

inside = random.uniform((-1, 0), (1, 1), (2000, 2))
edge = random.uniform((-1, 0), (1, 1), (200, 2))
edge[:100, 1], edge[100:, 0] = 0, np.sign(edge[100:, 0])

points = T.matrix("points")  # a row (x, t) for each
net = layers.InputLayer((None, 2), points)
for _ in range(3):
    net = layers.DenseLayer(net, 20, nonlinearity=nonlinearities.tanh)
net = layers.DenseLayer(net, 1, nonlinearity=None)

# Each output depends on its own row alone, so the gradient of their sum holds each one's derivatives.
u = layers.get_output(net)[:, 0]
slopes = T.grad(u.sum(), points)
u_x, u_t = slopes[:, 0], slopes[:, 1]
u_xx = T.grad(u_x.sum(), points)[:, 0]
at_edge = layers.get_output(net, edge)[:, 0] + np.sin(np.pi * edge[:, 0])
loss = T.mean((u_t + u * u_x - VISCOSITY * u_xx) ** 2) + T.mean(at_edge**2)

params = layers.get_all_params(net)
evaluate = forno.function([points], [loss, *T.grad(loss, params)])
start = layers.get_all_param_values(net)


def assign(flat):
    parts = np.split(flat, np.cumsum([value.size for value in start])[:-1])
    layers.set_all_param_values(net, [part.reshape(value.shape) for part, value in zip(parts, start, strict=True)])


def loss_and_gradient(flat):
    assign(flat)
    value, *gradients = evaluate(inside)
    return value, np.concatenate(gradients, axis=None)


options = {"maxiter": iterations, "maxcor": 50}
result = minimize(loss_and_gradient, np.concatenate(start, axis=None), jac=True, method="L-BFGS-B", options=options)
assign(result.x)
truth = exact(*inside.T)
error = np.linalg.norm(forno.function([points], u)(inside) - truth) / np.linalg.norm(truth)
print(f"Loss {result.fun:.2e}; distance from the exact solution: {error:.2%}")
