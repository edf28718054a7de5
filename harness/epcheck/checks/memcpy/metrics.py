"""What `memcpy` writes to results.json."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from epcheck.checks.metrics import Metrics


class CopyCause(Metrics):
    """The copies that have one cause."""

    op: str | None
    reason: str
    why: str
    to_host: int
    from_host: int
    bytes: int | None
    unsized: int
    """The number of copies whose size is unknown, which `bytes` leaves out."""
    nodes: list[str]


class CopiedTensor(Metrics):
    """One inserted Memcpy node."""

    tensor: str
    direction: str
    dtype: str | None
    shape: list[int | str | None] | None
    bytes: int | None
    subgraph: str | None
    node: str | None
    op: str | None
    reason: str
    why: str


class PredictedCopies(Metrics):
    """The copies that follow from the placement. The counts are None if a tensor is undecided."""

    to_host: int | None
    from_host: int | None
    undecided: int
    violations: list[str]


class TriedChange(Metrics):
    """The copies that remain after a change to the model or the options."""

    change: str
    to_host: int
    from_host: int


class CudaGraphCapture(Metrics):
    """Whether ONNX Runtime could capture the session as a CUDA graph."""

    capturable: bool
    blockers: list[str]
    caveats: list[str]
    confirmed: bool | None


class MemcpyMetrics(Metrics):
    """The inserted copies. The counts are None if the log didn't show them."""

    to_host: int | None = None
    from_host: int | None = None
    budget: int | None = None
    bytes: int | None = None
    dims: Mapping[str, int] | None = None
    """The sizes at which `bytes` was worked out."""
    causes: Sequence[CopyCause] = ()
    copies: Sequence[CopiedTensor] = ()
    predicted: PredictedCopies | None = None
    tried: Sequence[TriedChange] = ()
    cuda_graph: CudaGraphCapture | None = None
    gaps: Sequence[str] = ()
    """What could not be explained or predicted."""

    @property
    def total(self) -> int | None:
        if self.to_host is None or self.from_host is None:
            return None
        return self.to_host + self.from_host

    @property
    def by_operator(self) -> str:
        """The number of copies that each operator causes, as in `Det 2, Cast 1`."""
        counts: Counter[str] = Counter()
        for cause in self.causes:
            counts[cause.op or "other"] += cause.to_host + cause.from_host
        return ", ".join(f"{op} {count}" for op, count in counts.most_common())
