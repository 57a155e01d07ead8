"""Translates ONNX models into ordinary expressions."""
