"""Runs models on ONNX Runtime, OpenVINO, OpenCV, tract and MNN."""
