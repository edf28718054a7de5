"""The description of a model, and functions that read an ONNX graph."""
