"""cuBLAS, cuDNN and cuFFT: every search finds one algorithm, which needs no workspace."""

import ctypes

from epcheck.dry import memory
from epcheck.dry.callbacks import Int32
from epcheck.dry.device import Device
from epcheck.dry.loader import exports

WITHOUT_EFFECT = (
    r"cu(blas|dnn|fft)\w*(Destroy|Set[A-Z])\w*",
    r"cublasLtMatmulAlgoInit",
    r"cudnn(BackendFinalize|DeriveBNTensorDescriptor)",
    r"cufftXtMakePlanMany",
)
# Their first parameter receives the handle.
CREATE_HANDLE = (r"cublas\w*Create(_v2)?", r"cudnnCreate\w*")
COMPUTE = (
    r"cublas([SDH](gemm|geam|getr[fi]|copy|scal|axpy)|Gemm)\w*",
    r"cublasLt(Matmul|MatrixTransform)",
    r"cudnn(?!Get|Find)\w+(Forward|ForwardInference|ForwardTraining|BackwardData)",
    r"cudnn(AddTensor|ReduceTensor|BackendExecute)",
    r"cufftXtExec",
)

_CUDNN_VERSION = 90100
_CUDNN_TYPE_INT64 = 3
_CUDNN_ATTR_ENGINEHEUR_RESULTS = 202
_CUDNN_ATTR_ENGINECFG_ENGINE = 300
# All zeros mean: algorithm 0, success, no workspace.
_CUDNN_ALGORITHM_RESULT_SIZE = 48
_CUBLAS_HEURISTIC_RESULT_SIZE = 96


class Libraries:
    def __init__(self, device: Device) -> None:
        self._device = device

    @exports("cublasGetMathMode")
    def get_math_mode(self, handle: int, out: int) -> None:
        memory.write_int32(out, 0)

    @exports("cublasLtMatmulAlgoGetHeuristic")
    def find_matmul_algorithm(
        self,
        handle: int,
        operation: int,
        a: int,
        b: int,
        c: int,
        d: int,
        preference: int,
        wanted: Int32,
        results: int,
        count: int,
    ) -> None:
        ctypes.memset(results, 0, _CUBLAS_HEURISTIC_RESULT_SIZE)
        memory.write_int32(count, 1)

    @exports("cufftCreate")
    def create_fft_plan(self, out: int) -> None:
        memory.write_int32(out, 1)

    @exports("cudnnGetVersion")
    def get_cudnn_version(self) -> int:
        return _CUDNN_VERSION

    @exports("cudnnGetLastErrorString")
    def get_last_error(self, out: int, size: int) -> None:
        ctypes.memset(out, 0, min(size, 1))

    @exports("cudnnGetStream", "cudnnDropoutGetStatesSize")
    def get_zero(self, handle: int, out: int) -> None:
        memory.write_int64(out, 0)

    @exports("cudnnBackendCreateDescriptor")
    def create_descriptor(self, kind: Int32, out: int) -> None:
        self._device.new_handle(out)

    @exports("cudnnBackendGetAttribute")
    def get_attribute(
        self, descriptor: int, attribute: Int32, kind: Int32, wanted: int, count: int, out: int
    ) -> None:
        """Numbers are 0, and lists (notes, knobs) are empty, except that there is one engine."""
        if kind == _CUDNN_TYPE_INT64:
            memory.write_int64(out if wanted else 0, 0)
            memory.write_int64(count, 1)
        else:
            # The caller has created the descriptors that it wants filled, and they hold nothing.
            engines = (_CUDNN_ATTR_ENGINEHEUR_RESULTS, _CUDNN_ATTR_ENGINECFG_ENGINE)
            memory.write_int64(count, attribute in engines)

    @exports("cudnnGetReductionWorkspaceSize", "cudnnGetReductionIndicesSize")
    def get_reduction_size(self, handle: int, reduction: int, x: int, y: int, out: int) -> None:
        memory.write_int64(out, 0)

    @exports("cudnnGetConvolutionForwardWorkspaceSize")
    def get_convolution_workspace(
        self, handle: int, x: int, w: int, convolution: int, y: int, algorithm: Int32, out: int
    ) -> None:
        memory.write_int64(out, 0)

    @exports("cudnnGetConvolutionForwardAlgorithm_v7")
    def get_convolution_algorithm(
        self,
        handle: int,
        x: int,
        w: int,
        convolution: int,
        y: int,
        wanted: Int32,
        count: int,
        results: int,
    ) -> None:
        ctypes.memset(results, 0, _CUDNN_ALGORITHM_RESULT_SIZE)
        memory.write_int32(count, 1)

    @exports("cudnnFindConvolutionForwardAlgorithmEx")
    def find_convolution_algorithm(
        self,
        handle: int,
        x: int,
        x_data: int,
        w: int,
        w_data: int,
        convolution: int,
        y: int,
        y_data: int,
        wanted: Int32,
        count: int,
        results: int,
    ) -> None:
        self.get_convolution_algorithm(handle, x, w, convolution, y, wanted, count, results)

    @exports("cudnnGetRNNTempSpaceSizes")
    def get_rnn_workspace(
        self, handle: int, rnn: int, mode: Int32, x: int, workspace: int, reserve: int
    ) -> None:
        memory.write_int64(workspace, 0)
        memory.write_int64(reserve, 0)

    @exports("cudnnGetRNNWeightParams")
    def get_rnn_weights(
        self,
        handle: int,
        rnn: int,
        layer: Int32,
        size: int,
        weights: int,
        gate: Int32,
        matrix: int,
        matrix_out: int,
        bias: int,
        bias_out: int,
    ) -> None:
        memory.write_int64(matrix_out, weights)
        memory.write_int64(bias_out, weights)

    @exports("cudnnGetTensorNdDescriptor")
    def get_tensor(
        self, tensor: int, wanted: Int32, kind: int, rank: int, dims: int, strides: int
    ) -> None:
        """Asked only about RNN weights. Calling them empty leaves the provider nothing to copy."""
        memory.write_int32(kind, 0)
        memory.write_int32(rank, wanted)
        for array in (dims, strides):
            ctypes.memset(array, 0, wanted * ctypes.sizeof(ctypes.c_int))
