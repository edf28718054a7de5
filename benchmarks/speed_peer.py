"""ONNX's own runner on the node tests, as its documentation sets it up. pytest runs this file."""

import onnx.backend.test
import onnxruntime.backend

OnnxBackendNodeModelTest = onnx.backend.test.BackendTest(onnxruntime.backend, __name__).test_cases[
    "OnnxBackendNodeModelTest"
]
