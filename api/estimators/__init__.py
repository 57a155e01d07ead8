"""scikit-learn estimators: ready perceptrons, and networks of your own from mixins, as in kitchen."""

from importlib.util import find_spec

if find_spec("sklearn") is None:
    raise ImportError("forno.estimators needs scikit-learn: pip install scikit-learn")

from . import init, layers, text, utils
from .losses import BinaryCrossentropy, CategoricalCrossentropy, ModifiedHuber, SquaredError
from .network import Network
from .optimisers import ADAM, SGD, ADADelta, RMSProp, SGDNesterovMomentum
from .penalties import ElasticNetRegularization, L1Regularization, L2Regularization
from .perceptrons import MLPClassifier, MLPRegressor

__all__ = [
    "ADAM", "SGD", "ADADelta", "BinaryCrossentropy", "CategoricalCrossentropy", "ElasticNetRegularization",
    "L1Regularization", "L2Regularization", "MLPClassifier", "MLPRegressor", "ModifiedHuber", "Network", "RMSProp",
    "SGDNesterovMomentum", "SquaredError", "init", "layers", "text", "utils",
]  # fmt: skip
