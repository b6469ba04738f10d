"""Running a model in ONNX Runtime, and inputs to run it on."""
