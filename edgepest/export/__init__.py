"""ONNX graphs, calibration, INT8 and the accuracy gate."""
