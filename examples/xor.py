"""Learn exclusive or from raw expressions: no layers, float64, and one sample at a time."""

import numpy as np

import forno
import forno.tensor as T


def layer(x, weights):
    """The last row of the weights is the bias."""
    return T.nnet.sigmoid(T.dot(T.concatenate([x, np.ones(1)]), weights))


random = np.random.default_rng(0)
params = [forno.shared(random.normal(size=shape)) for shape in [(3, 4), (5, 1)]]

x, y = T.dvector("x"), T.dscalar("y")
answer = layer(layer(x, params[0]), params[1]).sum()
loss = (answer - y) ** 2
train = forno.function([x, y], loss, updates=[(param, param - 0.5 * T.grad(loss, param)) for param in params])
predict = forno.function([x], answer)

if __name__ == "__main__":
    inputs = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
    targets = np.array([0.0, 1.0, 1.0, 0.0])
    train.fit(inputs, targets, batch_size=1, epochs=3000, seed=0, progress=False)
    for row in inputs:
        print(f"{row[0]:.0f} xor {row[1]:.0f} = {predict(row):.3f}")
