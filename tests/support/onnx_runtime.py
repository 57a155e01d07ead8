"""Runs exported models in ONNX Runtime, on the versions of Python that it is built for."""

import sys

import pytest


def inference_session(model):
    """Return a session for `model`, which is a path or a serialised model."""
    if sys.version_info >= (3, 15):
        pytest.importorskip("onnxruntime", reason="ONNX Runtime has no build for Python 3.15")
    import onnxruntime

    return onnxruntime.InferenceSession(model)
