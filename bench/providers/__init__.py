"""Asking ONNX Runtime's CUDA and WebGPU providers, on a machine without a GPU."""
