"""What `parity` writes to results.json."""

from __future__ import annotations

from epcheck.checks.metrics import Metrics


class LayerError(Metrics):
    """The error of one node's output. Each ratio is an SQNR in dB, and None without any error."""

    node: str
    op: str
    tensor: str
    sqnr: float | None
    """Against the exact evaluation from the model's inputs, so with the earlier nodes' errors."""
    own_sqnr: float | None
    """Against the exact result for the inputs that the node really got."""
    wrong: bool | None
    """None if the node's right result isn't known."""
    original_sqnr: float | None = None
    """Against the tensor of this name in the float model that `--original` names."""
    cpu_original_sqnr: float | None = None
    """The same ratio for the CPU provider."""


class ParityMetrics(Metrics):
    """How a session's outputs compare with the right answer."""

    precision: str | None = None
    override: str | None = None
    """The reason that the user gave for widening the tolerance."""
    tolerance_used: float | None = None
    """The largest share of its tolerance that an error took."""
    onnx_rule: bool | None = None
    """For one of ONNX's node tests: whether ONNX's own test runner would pass it."""
    noisy: bool = False
    """True for a deep model whose rounding errors are so large that its nodes are judged too."""
    fast_convolutions: bool = False
    """True if an output was held to the wider tolerance of Winograd and FFT convolutions."""
    first_wrong_node: str | None = None
    layers: list[LayerError] | None = None
    layers_step: int | None = None
    """The run that `layers` describes."""
    shared_buffers: str | None = None
    """`host` or `device`, if a decoder was also run with its past and present in one buffer."""

    # Where no output is wrong:
    warnings: list[str] | None = None
    """Why the pass proves less than it seems to."""
    reference: str | None = None
    """The sources of the right answer."""
    open: str | None = None
    """Why the specification leaves some elements open, so that they were not judged."""
    overflowed: bool = False
    """True if an element is not finite, as rounding allows, where the right value is."""
    too_wide: bool = False
    """True if the verdict is in doubt because a wrong answer would be within the tolerance too."""
    distance: float | None = None
    """For a noisy model, the worst output's error as a share of its norm, in the median run."""
    allowed_distance: float | None = None
    """The largest such share that was allowed, in the run that tests that output most tightly."""
    stored_distance: float | None = None
    """The largest such share by which an output differs from the stored one."""
    tensors_judged: int | None = None
    """How many tensors were judged on the provider's own values of their nodes' inputs."""
    node_tolerance_used: float | None = None

    # For a mismatch:
    wrong_data_sets: list[int] | None = None
    """The stored data sets in which an output is wrong."""
    wrong_outputs: dict[str, dict[str, int | float]] | None = None
    """For each wrong output, how large the difference is at its worst."""
    output: str | None = None
    """The output that the message is about. The fields below describe it."""
    step: int | None = None
    symptom: str | None = None
    dtypes: list[str] | None = None
    """The output's type and then the expected type, if they differ."""
    shapes: list[list[int]] | None = None
    """The output's shape and then the expected shape, if they differ."""
    stored_disputed: bool = False
    """True if the float64 evaluation agrees with the provider, against the stored output."""
    right_in_tf32: bool = False
    """True if the outputs would pass with the tolerance of TF32, and don't look like float16."""
    right_in_fp16: bool = False
    """True if the outputs would pass with the tolerance of float16."""
