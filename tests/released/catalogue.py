"""One of everything that users can pickle, and the values that each gives.

To record a release, run `python -c "import catalogue; catalogue.write('FOLDER')"` in this folder, under that release.
"""

import copyreg
import io
import lzma
import os
import pickle
import warnings
from operator import attrgetter
from pathlib import Path
from types import FunctionType

import numpy as np

import forno
import forno.tensor as T
from forno import estimators as E
from forno import gradient, init, nonlinearities, sparse, updates
from forno import layers as L
from forno.compat import convolutions, gpu_layers, op_from_graph, prerelease
from forno.dsl.collective import Average
from forno.dsl.graph import toposort
from forno.dsl.primitives import Input

FILE = "catalogue.pickle.xz"
MODULES = "tensor tensor.nnet tensor.linalg tensor.extra_ops nonlinearities objectives regularization updates layers"
TEXTS = ["one two three", "two three", "three one", "one"]


def data(*shape, dtype="float32"):
    """Numbers between 0 and 2 that depend on the shape alone."""
    return (1 + np.sin(1 + np.arange(np.prod(shape)) ** 2 % 23)).reshape(shape).astype(dtype)


def weights(*shape):
    return forno.shared(data(*shape))


def all_layers():
    rows, line, image, volume = (L.InputLayer((2, 4, *[4] * rank)) for rank in range(4))
    mask, batch_last = L.InputLayer((2, 4)), L.InputLayer((4, 4, 4, 2))
    arguments = {
        (rows,): "BatchNorm Bias Dropout Flatten GaussianNoise LayerNorm Nonlinearity ParametricRectifier RMSNorm "
        "RandomizedRectifier Scale Standardization",
        (rows, 2): "Dense FeaturePool FeatureWTA",
        (line, 2): "MaxPool1D Pool1D Upscale1D GRU LSTM Recurrent MultiHeadAttention Slice",
        (line, 2, 3): "Conv1D TransposedConv1D",
        (image,): "GlobalPool LocalResponseNormalization2D SpatialPyramidPooling ShuffleBC01ToC01B",
        (image, 2): "MaxPool2D Pool2D Upscale2D NIN Pad Pool2DDNN MaxPool2DDNN MaxPool2DCC",
        (image, 2, 3): "Conv2D DilatedConv2D TransposedConv2D Conv2DDNN Conv2DMM",
        (image, 16, 3): "Conv2DCC",
        (batch_last,): "ShuffleC01BToBC01",
        (volume, 2): "MaxPool3D Pool3D Upscale3D Pool3DDNN MaxPool3DDNN",
        (volume, 2, 3): "Conv3D TransposedConv3D Conv3DDNN",
        ((rows, mask),): "Concat ElemwiseSum",
        ((rows, mask), T.maximum): "ElemwiseMerge",
        (rows, T.exp): "Expression",
        (line, (0, 2, 1)): "Dimshuffle",
        (image, L.DenseLayer(image, 6)): "Transformer",
        (image, L.DenseLayer(image, 32)): "TPSTransformer",
        (line, L.DenseLayer((None, 4), 3), L.DenseLayer((None, 3), 3)): "CustomRecurrent",
        (L.InputLayer((2,), T.ivector()), 3, 2): "Embedding",
    }
    classes = vars(gpu_layers) | vars(L)
    made = [classes[f"{name}Layer"](*given) for given, names in arguments.items() for name in names.split()]
    return {type(layer).__name__: layer for layer in made} | {
        "ReshapeLayer": L.ReshapeLayer(line, ([0], -1)),
        "InverseLayer": L.InverseLayer(dense := L.DenseLayer(rows, 3), dense),
        "LocallyConnected2DLayer": L.LocallyConnected2DLayer(image, 2, 3, pad="same"),
        "NINLayer_c01b": gpu_layers.NINLayer_c01b(batch_last, 2),
        "masked LSTM": L.LSTMLayer(line, 2, mask_input=mask, backwards=True, grad_clipping=1, learn_init=True),
        "batch_norm": L.batch_norm(L.Conv2DLayer(image, 2, 3, pad="same", stride=2)),
        "instance_norm": L.instance_norm(L.Conv2DLayer(image, 2, 3)),
        "layer_norm": L.layer_norm(L.DenseLayer(rows, 3)),
        "standardize": L.standardize(rows, data(4), 1 + data(4)),
        "spatial_dropout": L.spatial_dropout(image),
        "estimators' DropoutLayer": E.layers.DropoutLayer(rows, random_state=0),
        "MulLayer": E.layers.MulLayer(rows),
        "CalibrationLayer": E.layers.CalibrationLayer([L.InputLayer((2, 1)), rows]),
    }


def initialisers():
    names = "Constant Normal Uniform GlorotNormal GlorotUniform HeNormal HeUniform Orthogonal Sparse"
    made = [getattr(init, name)() for name in names.split()] + [init.Glorot(init.Normal), init.He(init.Uniform)]
    made += [getattr(E.init, name)(0) for name in ("Normal", "Uniform", "GlorotNormal", "GlorotUniform")]
    made += [E.init.Glorot(init.Uniform, 0)]
    return {f"{type(each).__module__}.{type(each).__name__}": each for each in made}


def activations():
    made = {name: getattr(nonlinearities, name) for name in nonlinearities.__all__}
    made = {name: each() if isinstance(each, type) else each for name, each in made.items()}
    return {name: L.NonlinearityLayer(L.InputLayer((2, 4)), each) for name, each in made.items()}


def expressions():
    x, image, filters, index = weights(3, 3), weights(1, 2, 4, 4), weights(2, 2, 2, 2), T.lvector()
    inner = T.matrix()
    made = {
        "elementwise": T.switch(x > 1, T.exp(x) * 0.1, x**2) + T.cast(x, "int32") + T.arange(3),
        "views": T.concatenate([x.T, T.tile(x[::-1], (1, 1))]).reshape((2, -1)) + T.ones((2, 9)) * x.shape[0],
        "declared": T.specify_shape(T.unbroadcast(x[None], 0), (1, 3, 3)).copy(),
        "indexing": T.inc_subtensor(x[index], x[0]) + T.set_subtensor(x[1:], 0) + x[index].sum(),
        "reductions": x.max(0) + x.prod(1) + x.argmax(1) + x.std() + T.cumsum(x, 0) + T.sort(x),
        "linalg": T.linalg.matrix_inverse(T.specify_shape(x, (3, 3))) @ x,
        "softmax": T.nnet.softmax(x) * x + T.nnet.logsoftmax(x),
        "convolution": T.nnet.pool(T.nnet.conv2d(image, filters), (2, 2)),
        "gradient views": gradient.grad_clip(x, 0, 1) * gradient.grad_scale(x, 2) * gradient.zero_grad(x)
        + gradient.disconnected_grad(x),
        "ifelse": forno.ifelse(x.sum() > 0, x, -x),
        "gradient of ifelse": forno.grad(forno.ifelse(x.sum() > 0, T.exp(x), x).sum(), x),
        "average": Average()(x),
        "Print": forno.printing.Print("x", ["shape"])(x),
        "scan": forno.scan(lambda row, h: T.tanh(row + h @ x), x, T.zeros((3,)))[0],
        "until": forno.scan(lambda h: (h * 2, forno.until(h > 9)), None, x[0, 0], n_steps=9)[0],
        "AbstractConv": convolutions.AbstractConv()(image, filters),
        "OpFromGraph": op_from_graph.OpFromGraph([inner], [inner * inner])(x),
    }
    gradients = {f"gradient of {name}": forno.grad(made[name].sum(), [x, image], disconnected_inputs="ignore")
                 for name in ("elementwise", "indexing", "reductions", "convolution", "scan")}  # fmt: skip
    return made | gradients


def draws():
    streams, odds = forno.random.RandomStreams(1), data(2, 3) / data(2, 3).sum(1, keepdims=True)
    names = "uniform normal truncated_normal exponential poisson binomial random_integers"
    made = [getattr(streams, name)((3,)) for name in names.split()]
    made += [streams.choice((2,), 5), streams.multinomial(pvals=odds), streams.permutation(n=4)]
    return {"draws": made, "RandomStreams": streams, "MRG_RandomStreams": forno.random.MRG_RandomStreams()}


def update_rules():
    names = "sgd momentum nesterov_momentum adagrad rmsprop adadelta adam adamax adamw amsgrad"
    return {name: getattr(updates, name)(((w := weights(2)) ** 2).sum(), [w], 0.1) for name in names.split()}


def functions():
    x, rate, w = sparse.csr_matrix("x"), T.scalar("rate"), weights(2, 2)
    loss = sparse.dot(x, w).sum() + sparse.dense_from_sparse(x).max()
    train = forno.function([x, forno.In(rate, value=0.1)], {"loss": loss}, updates=updates.sgd(loss, [w], rate))
    history = train.fit(data(2, 2), epochs=2, shuffle=False, progress=False)
    return {"function": train.copy(swap={w: weights(2, 2)}), "History": history, "In": forno.In(rate, value=2)}


class Layers:
    def create_layers(self, X_dim, y_dim, random_state):
        first, last = L.InputLayer((None, X_dim)), T.nnet.softmax if y_dim > 2 else T.nnet.sigmoid
        return first, L.DenseLayer(first, y_dim, W=E.init.GlorotUniform(random_state), nonlinearity=last)


class Categorical(Layers, E.Network, E.ADAM, E.CategoricalCrossentropy, E.L2Regularization): ...


class Binary(Layers, E.Network, E.SGD, E.BinaryCrossentropy, E.L1Regularization): ...


class Huber(Layers, E.Network, E.RMSProp, E.ModifiedHuber, E.ElasticNetRegularization): ...


class Regressor(Layers, E.Network, E.ADADelta, E.SquaredError): ...


class Pooled(E.text.PooledNetwork, E.SGDNesterovMomentum, E.CategoricalCrossentropy):
    def create_layers(self, X_dim, y_dim, random_state):
        inputs = [L.InputLayer((None, 2), T.lmatrix()), L.InputLayer((None, X_dim[1]))]
        return inputs, L.DenseLayer(E.text.MaxpoolLayer(inputs), y_dim, nonlinearity=T.nnet.softmax)


def features(estimator):
    return (np.array([[0, 2], [2, 3], [3, 4], [4, 6]]), data(6, 3)) if isinstance(estimator, Pooled) else data(4, 3)


def estimators():
    three, two, numbers = np.array(list("abca")), [0, 1, 1, 0], data(4)
    options = {"hidden_layer_sizes": (2,), "max_iter": 1, "random_state": 0}
    pairs = {
        "MLPClassifier": (E.MLPClassifier(**options), three),
        "multilabel MLPClassifier": (E.MLPClassifier(solver="sgd", **options), np.array([two, two]).T),
        "MLPRegressor": (E.MLPRegressor(**options), numbers),
    }
    for kind, y in {Categorical: three, Binary: two, Huber: two, Regressor: numbers, Pooled: three}.items():
        pairs[kind.__name__] = kind(n_epochs=1, random_state=0), y
    with warnings.catch_warnings(action="ignore"):
        made = {name: estimator.fit(features(estimator), y) for name, (estimator, y) in pairs.items()}
    return made | {"PooledVectorizer": E.text.PooledVectorizer(2).fit(TEXTS)}


def public_names():
    """Functions and classes are pickled by name, as when a layer or a configuration refers to one."""
    found = {}
    for module in MODULES.split():
        names = vars(attrgetter(module)(forno))
        found |= {f"forno.{module}.{name}": names[name] for name in names.get("__all__", names) if name[0] != "_"}
    found |= {f"forno.{name}": getattr(forno, name) for name in forno.__all__}
    routines = {name: each for name, each in found.items() if isinstance(each, type | FunctionType)}
    return {name: each for name, each in routines.items() if each.__module__.startswith("forno")}


def others():
    net = L.DenseLayer(L.InputLayer((2, 2)), 2)
    return {"Gate": L.Gate(), "Objective": prerelease.Objective(net), "Masked": prerelease.MaskedObjective(net)}


GROUPS = [all_layers, initialisers, activations, expressions, draws, update_rules, functions, estimators, others]


def evaluated(outputs, shapes=None):
    inputs = [node for node in toposort(outputs) if isinstance(node.op, Input)]
    given = {x: data(*(shapes or {}).get(x, [2] * x.ndim), dtype=x.dtype) for x in inputs}
    return [output.eval(given) for output in outputs]


def with_gradients(output, shapes=None):
    variables = [x for x in toposort([output]) if not x.inputs and not isinstance(x, T.TensorConstant)]
    variables = [x for x in variables if x.dtype == "float32"]
    return evaluated([output, *forno.grad((output**2).sum(), variables, disconnected_inputs="ignore")], shapes)


def values(sample):
    """Arrays that the sample gives when it is put to use."""
    match sample:
        case L.Layer():
            shapes = {each.input_var: each.shape for each in L.get_all_layers(sample) if hasattr(each, "input_var")}
            predictions = evaluated([L.get_output(sample, deterministic=True)], shapes)
            return [*predictions, *with_gradients(L.get_output(sample), shapes), sample.output_shape]
        case init.Initializer():
            with forno.dsl.random.drawing_from(np.random.RandomState(0)):
                return [sample((10, 2))]
        case T.TensorVariable():
            return with_gradients(sample)
        case forno.training.History():
            return list(sample.curves.values())
        case list():
            return evaluated(sample)
        case dict():
            return evaluated(list(sample.values()))
        case forno.random.RandomStreams():
            return evaluated([sample.uniform((3,)), *(update for _, update in sample.updates())])
        case forno.Function():
            return [sample(data(2, 2))["loss"] for _ in range(2)]
        case forno.In():
            return [sample.value]
        case L.Gate():
            return [sample.b((2,))]
        case prerelease.Objective():
            return evaluated([sample.get_loss()])
        case E.text.PooledVectorizer():
            return list(sample.transform(TEXTS))
    return [getattr(sample, "predict_proba", sample.predict)(features(sample))]


class _Pickler(pickle.Pickler):
    def reducer_override(self, value):
        """Leaves this machine's folders out of the lines that nodes remember."""
        if type(value).__name__ == "Origin":
            return copyreg.__newobj__, (type(value), os.path.basename(value.file), *value[1:])
        return NotImplemented


def write(folder):
    forno.seed(0)
    stored, samples = {}, {f"{group.__name__}: {name}": each for group in GROUPS for name, each in group().items()}
    for name, sample in samples.items():
        _Pickler(stream := io.BytesIO()).dump(sample)
        stored[name] = stream.getvalue(), [np.asarray(each) for each in values(pickle.loads(stream.getvalue()))]
    names = {name: pickle.dumps(value) for name, value in public_names().items()}
    Path(folder, FILE).write_bytes(lzma.compress(pickle.dumps((stored, names))))
