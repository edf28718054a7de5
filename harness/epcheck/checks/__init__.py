"""Observation in, verdict out. No I/O."""
