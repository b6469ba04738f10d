"""ONNX Runtime's own operators in standard ones, for the engines that lack them."""
