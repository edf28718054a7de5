"""epcheck's own numpy implementations of operators, written from their specifications.

Each subpackage has a family of operators. `kernel.Kernel` describes an entry of the table.
"""

from epcheck.oracle.kernels import attention, fused, ml, quantized, standard
from epcheck.oracle.kernels.kernel import Kernel

KERNELS: dict[str, Kernel] = {
    **standard.KERNELS,
    **attention.KERNELS,
    **fused.KERNELS,
    **quantized.KERNELS,
    **ml.KERNELS,
}
"""The kernel of each operator, by its domain and type, such as "com.microsoft.Gelu"."""
