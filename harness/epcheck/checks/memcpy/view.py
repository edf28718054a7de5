"""Shows the causes of a model's copies under its result."""

from __future__ import annotations

from collections.abc import Iterator

from epcheck.checks.memcpy.metrics import (
    CopiedTensor,
    CopyCause,
    MemcpyMetrics,
    PredictedCopies,
    TriedChange,
)
from epcheck.lines import Line, Span, shortened, table
from epcheck.records.results import Result

_MAX_CAUSES = 8
_MAX_COPIES = 2
_WIDEST_COPY = 72
"""A longer line shows its node only with -v. Exporters name tensors after nodes anyway."""


def details(result: Result, verbose: bool) -> Iterator[Line]:
    """The causes, and the changes that remove copies. Only `verbose` has what changes nothing."""
    if result.known and not verbose:
        return
    metrics = MemcpyMetrics.read(result.metrics)
    if metrics.causes:
        yield from _causes(metrics, verbose)
    total = metrics.total or 0
    for tried in metrics.tried:
        text = f"with {tried.change}, {_counts(tried)}"
        if tried.to_host + tried.from_host < total:
            yield [("tried: ", "green"), (text, "")]
        elif verbose:
            yield [("tried: ", ""), (f"{text}: no gain", "")]
    for gap in metrics.gaps:
        yield [("note: ", "yellow"), (gap, "")]
    if verbose:
        yield from _prediction_and_capture(metrics)


def _prediction_and_capture(metrics: MemcpyMetrics) -> Iterator[Line]:
    predicted, capture = metrics.predicted, metrics.cuda_graph
    if predicted and predicted.undecided:
        yield [(f"prediction: {predicted.undecided} tensor(s) undecided", "")]
    elif predicted and (metrics.total or predicted.violations):
        yield [(f"predicted from the placement: {_counts(predicted)}", "")]
    if capture and not capture.capturable:
        yield [(f"CUDA graph: blocked by {'; '.join(capture.blockers)}", "")]
    elif capture:
        yield [("; ".join(["CUDA graph: can be captured", *capture.caveats]), "")]


def _causes(metrics: MemcpyMetrics, verbose: bool) -> Iterator[Line]:
    """A table with a row for each cause, and that cause's copies under it."""
    shown = metrics.causes if verbose else metrics.causes[:_MAX_CAUSES]
    sizes = ", ".join(f"{name}={size}" for name, size in (metrics.dims or {}).items())
    titles = ("to host", "from host", "bytes", f"cause (sizes at {sizes})" if sizes else "cause")
    rows: list[list[Span]] = [[(title, "") for title in titles]]
    for cause in shown:
        size = _size(cause.bytes)
        if cause.unsized and cause.bytes:
            size += "+"
        text = f"{cause.op}: {cause.why}" if cause.op else cause.why
        rows.append(
            [(str(cause.to_host), ""), (str(cause.from_host), ""), (size, ""), (text, "bold")]
        )
    head, *lines = table(rows)
    yield head
    for cause, line in zip(shown, lines, strict=True):
        yield line
        for text in _copies_of(cause, metrics, verbose):
            yield [(f"  {text}", "")]
    yield from shortened(len(metrics.causes), len(shown))


def _copies_of(cause: CopyCause, metrics: MemcpyMetrics, verbose: bool) -> list[str]:
    copies = [copy for copy in metrics.copies if (copy.op, copy.why) == (cause.op, cause.why)]
    if verbose or len(copies) <= _MAX_COPIES + 1:
        return [_copy(copy, verbose) for copy in copies]
    lines = [_copy(copy, verbose) for copy in copies[:_MAX_COPIES]]
    return [*lines, f"... and {len(copies) - _MAX_COPIES} more"]


def _copy(copy: CopiedTensor, verbose: bool) -> str:
    direction = "to host" if copy.direction == "to_host" else "from host"
    line = f"{direction}: {copy.tensor!r}"
    if copy.dtype:
        shape = "" if copy.shape is None else f"[{','.join(map(str, copy.shape))}]"
        line += f" {copy.dtype}{shape}"
    if copy.subgraph:
        line += f" in {copy.subgraph}"
    with_node = f"{line} for {copy.node}" if copy.node else line
    return with_node if verbose or len(with_node) <= _WIDEST_COPY else line


def _counts(copies: TriedChange | PredictedCopies) -> str:
    return f"{copies.to_host} to the host, {copies.from_host} from it"


def _size(size: int | None) -> str:
    if size is None:
        return "?"
    for unit, name in (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"):
        if size >= unit:
            return f"{size / unit:.1f} {name}"
    return f"{size} B"
