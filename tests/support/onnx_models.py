"""Small ONNX models, written in ONNX's text format."""

import numpy as np
import onnx
from onnx import numpy_helper


def onnx_model(text, opset=21, **initializers):
    """`text` is a graph without its name, such as `(float[n] x) => (float[n] y) { y = Neg(x) }`."""
    imports = f'["": {opset}, "ai.onnx.ml": 3, "local": 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> graph {text}")
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(each), name) for name, each in initializers.items()
    )
    return model


def normal(*shape):
    """The same float32 numbers for each call with this shape."""
    return np.random.default_rng(shape).standard_normal(shape, "float32")
