"""The values of a mismatch's `symptom` metric."""

FORM = "wrong shape or type"
VALUES = "wrong values"
SLIGHT = "inexact values"
NOT_FINITE = "NaN or infinity for a finite result"
NAN_LOST = "NaN is lost"
INFINITY_LOST = "infinity is lost"
SINGLE_PRECISION = "float64 has the precision of float32"
THROUGH_FLOATS = "large integers are rounded"
CUT_TO_32_BITS = "64-bit integers are cut to 32 bits"

OF_A_TYPE = (NAN_LOST, INFINITY_LOST, SINGLE_PRECISION, THROUGH_FLOATS, CUT_TO_32_BITS)
"""They come of how a provider treats a type, whatever the operator."""
