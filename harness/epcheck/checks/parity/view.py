"""Shows the error of each layer of a model, under its parity result."""

from collections.abc import Iterator, Sequence

from epcheck.checks.parity.metrics import LayerError, ParityMetrics
from epcheck.lines import Line, Span, shortened, table
from epcheck.records.results import Result

_MAX_ROWS = 8
_TITLES = {
    "sqnr": "so far",
    "own_sqnr": "its own",
    "original_sqnr": "to the original",
    "cpu_original_sqnr": "CPU's to the original",
}


def details(result: Result, verbose: bool) -> Iterator[Line]:
    """A table of SQNRs. Without `verbose`, a long one keeps the wrong layers and the worst."""
    if "layers" not in result.metrics:
        return
    metrics = ParityMetrics.read(result.metrics)
    if not (layers := metrics.layers):
        return
    if result.blame == "optimizer" and not (verbose or any(layer.wrong for layer in layers)):
        return  # the layers were run without the pass that is at fault
    shown = layers if verbose else _most_telling(layers)
    fields = [name for name in _TITLES if any(getattr(row, name) is not None for row in layers)]
    titles = ["node", "operator", *(_TITLES[name] for name in fields), ""]
    rows: list[list[Span]] = [[(title, "bold") for title in titles]]
    for layer in shown:
        cells = [layer.node, layer.op]
        for name in fields:
            ratio = getattr(layer, name)
            cells.append("-" if ratio is None else f"{ratio:.0f}")
        remark: Span = ("wrong", "red") if layer.wrong else ("", "")
        if layer.wrong is None:
            remark = ("not judged", "yellow")
        rows.append([*((cell, "") for cell in cells), remark])
    yield [(f"error by layer in run {metrics.layers_step}, as SQNR in dB (higher is better):", "")]
    yield from table(rows)
    yield from shortened(len(layers), len(shown))
    if any(getattr(layer, name) is None for layer in shown for name in fields):
        yield [("-: no error, or nothing to compare", "")]


def _most_telling(layers: Sequence[LayerError]) -> list[LayerError]:
    """The first wrong layers, then those that add the most error, in the graph's order."""
    added, before = {}, 0.0
    has_original = any(layer.original_sqnr is not None for layer in layers)
    for index, layer in enumerate(layers):
        if not has_original:
            added[index] = _noise_power(layer.own_sqnr)
        elif layer.original_sqnr is not None:
            added[index] = _noise_power(layer.original_sqnr) - before
            before = _noise_power(layer.original_sqnr)
    wrong = [index for index, layer in enumerate(layers) if layer.wrong]
    worst = sorted(added, key=added.__getitem__, reverse=True)
    chosen = list(dict.fromkeys([*wrong, *worst]))[:_MAX_ROWS]
    return [layers[index] for index in sorted(chosen)]


def _noise_power(sqnr: float | None) -> float:
    """The noise's power as a share of the signal's."""
    return 0.0 if sqnr is None else 10 ** min(-sqnr / 10, 100)
