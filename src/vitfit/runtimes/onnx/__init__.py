"""The serving graph, its int8 form, and ONNX Runtime."""
