"""The dry driver's stand-in for the C APIs of cuBLAS, cuDNN and cuFFT.

Nothing is computed. Every search for an algorithm finds exactly one, which needs no workspace.
"""

import ctypes

from epcheck.dry import memory
from epcheck.dry.callbacks import Int32
from epcheck.dry.device import DryDevice
from epcheck.dry.stubs import exports

# Patterns of the functions that succeed without doing anything.
WITHOUT_EFFECT = (
    r"cu(blas|dnn|fft)\w*(Destroy|Set[A-Z])\w*",
    r"cublasLtMatmulAlgoInit",
    r"cudnn(BackendFinalize|DeriveBNTensorDescriptor)",
    r"cufftXtMakePlanMany",
)
# Patterns of the functions that write a new handle to their first parameter.
CREATE_HANDLE = (r"cublas\w*Create(_v2)?", r"cudnnCreate\w*")
# Patterns of the functions that would compute, and are counted as kernel launches.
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
# The sizes of the structures that a search fills. Zeros mean: algorithm 0, success, no workspace.
_CUDNN_ALGORITHM_RESULT_SIZE = 48
_CUBLAS_HEURISTIC_RESULT_SIZE = 96


class MathLibraries:
    """The cuBLAS, cuDNN and cuFFT functions whose results the provider reads.

    Each method has the parameters of its C function, up to the last one that it uses.
    """

    def __init__(self, device: DryDevice) -> None:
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
        requested: Int32,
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
        """Writes an empty string."""
        ctypes.memset(out, 0, min(size, 1))

    @exports("cudnnGetStream", "cudnnDropoutGetStatesSize")
    def get_zero(self, handle: int, out: int) -> None:
        memory.write_int64(out, 0)

    @exports("cudnnBackendCreateDescriptor")
    def create_descriptor(self, kind: Int32, out: int) -> None:
        self._device.new_handle(out)

    @exports("cudnnBackendGetAttribute")
    def get_attribute(
        self, descriptor: int, attribute: Int32, kind: Int32, requested: int, count: int, out: int
    ) -> None:
        """Answers 0 for a number, and an empty list (notes, knobs) for all else but one engine."""
        if kind == _CUDNN_TYPE_INT64:
            if requested:
                memory.write_int64(out, 0)
            memory.write_int64(count, 1)
        else:
            # The caller has created the descriptors that it wants filled, and they hold nothing.
            engines = (_CUDNN_ATTR_ENGINEHEUR_RESULTS, _CUDNN_ATTR_ENGINECFG_ENGINE)
            memory.write_int64(count, 1 if attribute in engines else 0)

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
        requested: Int32,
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
        requested: Int32,
        count: int,
        results: int,
    ) -> None:
        self.get_convolution_algorithm(handle, x, w, convolution, y, requested, count, results)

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
        self, tensor: int, requested: Int32, kind: int, rank: int, dims: int, strides: int
    ) -> None:
        """Describes a tensor as empty.

        The provider asks only about RNN weights, and empty ones leave it nothing to copy.
        """
        memory.write_int32(kind, 0)
        memory.write_int32(rank, requested)
        for array in (dims, strides):
            ctypes.memset(array, 0, requested * ctypes.sizeof(ctypes.c_int))
