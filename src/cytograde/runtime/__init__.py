"""Numba, ONNX Runtime sessions, executors and progress reporting."""
