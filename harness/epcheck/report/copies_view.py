"""The causes of a model's copies, as lines under its result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from epcheck.records.results import Result
from epcheck.report.lines import Line, Span, table

_MOST_CAUSES, _MOST_COPIES = 8, 2
_WIDEST_COPY = 100
"""A longer line leaves its node to -v: exporters name tensors after nodes anyway."""
_Entry = Mapping[str, Any]


def details(result: Result, verbose: bool) -> list[Line]:
    """A vendor's test may have put anything under these names."""
    if result.known and not verbose:
        return []
    try:
        return list(_lines(result.metrics, verbose))
    except (AttributeError, KeyError, TypeError, ValueError):
        return []


def _lines(metrics: _Entry, verbose: bool) -> Iterator[Line]:
    if causes := metrics.get("causes"):
        yield from _causes(causes, metrics, verbose)
    now = (metrics.get("to_host") or 0) + (metrics.get("from_host") or 0)
    for tried in metrics.get("tried", ()):
        better = tried["to_host"] + tried["from_host"] < now
        yield [
            ("tried: ", "green" if better else ""),
            (f"with {tried['change']}, {_counts(tried)}{'' if better else ': no gain'}", ""),
        ]
    predicted, capture = metrics.get("predicted"), metrics.get("cuda_graph")
    if predicted and predicted["undecided"]:
        yield [(f"prediction: {predicted['undecided']} tensor(s) undecided", "")]
    elif predicted and (now or predicted["violations"]):
        yield [(f"predicted from the placement: {_counts(predicted)}", "")]
    for gap in metrics.get("gaps", ()):
        yield [("note: ", "yellow"), (gap, "")]
    if capture and capture["capturable"]:
        if verbose or "budget" not in metrics:  # a gate's log is about what went wrong
            yield [("; ".join(["CUDA graph: can be captured", *capture["caveats"]]), "")]
    elif capture:
        yield [(f"CUDA graph: blocked by {'; '.join(capture['blockers'])}", "")]


def _causes(causes: Sequence[_Entry], metrics: _Entry, verbose: bool) -> Iterator[Line]:
    shown = causes if verbose else causes[:_MOST_CAUSES]
    at = ", ".join(f"{name}={size}" for name, size in metrics["dims"].items())
    titles = ("to host", "from host", "bytes", f"cause (sizes at {at})" if at else "cause")
    rows: list[list[Span]] = [[(title, "") for title in titles]]
    for cause in shown:
        size = _size(cause["bytes"]) + ("+" if cause["unsized"] and cause["bytes"] else "")
        text = f"{cause['op']}: {cause['why']}" if cause["op"] else cause["why"]
        counts: list[Span] = [(str(cause[way]), "") for way in ("to_host", "from_host")]
        rows.append([*counts, (size, ""), (text, "bold")])
        own = [c for c in metrics["copies"] if (c["op"], c["why"]) == (cause["op"], cause["why"])]
        listed = own if verbose or len(own) <= _MOST_COPIES + 1 else own[:_MOST_COPIES]
        lines = [_copy(each, verbose) for each in listed]
        lines += [f"... and {len(own) - len(listed)} more"] * (len(own) > len(listed))
        rows += [[("", ""), ("", ""), ("", ""), (f"  {line}", "")] for line in lines]
    yield from table(rows)
    if len(causes) > len(shown):
        yield [(f"... and {len(causes) - len(shown)} more causes; -v lists every copy", "")]


def _copy(copy: _Entry, verbose: bool) -> str:
    shape = "" if copy["shape"] is None else f"[{','.join(map(str, copy['shape']))}]"
    words = [
        "to host:" if copy["direction"] == "to_host" else "from host:",
        copy["tensor"],
        copy["dtype"] and copy["dtype"] + shape,
        copy["subgraph"] and f"in {copy['subgraph']}",
    ]
    line = " ".join(word for word in words if word)
    whole = f"{line} for {copy['node']}" if copy["node"] else line
    return whole if verbose or len(whole) <= _WIDEST_COPY else line


def _counts(entry: _Entry) -> str:
    return f"{entry['to_host']} to the host, {entry['from_host']} from it"


def _size(size: int | None) -> str:
    if size is None:
        return "?"
    units = ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"))
    return next((f"{size / unit:.1f} {name}" for unit, name in units if size >= unit), f"{size} B")
