"""From forno's graphs to ONNX models."""
