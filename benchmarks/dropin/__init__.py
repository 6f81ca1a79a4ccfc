"""Unchanged programs, on ONNX Runtime and under `octavo exec`."""
