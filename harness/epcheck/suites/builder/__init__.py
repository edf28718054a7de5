"""Builds ONNX graphs node by node, with attributes and values that the schemas allow."""
