"""Finds the options of a target that have no effect, whatever the model.

A run with such an option tests another configuration than the user meant. ONNX Runtime's
`get_provider_options()` can't reveal them: it echoes strings that the provider has discarded.
"""

import difflib
from collections.abc import Iterator

from epcheck.execution.target_worker import TargetWorker
from epcheck.processes.worker import START_SECONDS, request


def overridden_options_warning(worker: TargetWorker) -> str | None:
    """A warning about the user's options that epcheck drops or overrides, if any."""
    spec, passed = worker.spec, worker.options(None)
    names = [
        key
        for key, value in spec.options.items()
        if key not in passed or _normalised(passed[key]) != _normalised(value)
    ]
    if not names:
        return None
    return (
        f"{spec.name}: epcheck ignores {', '.join(names)}: it keeps engines in folders of its "
        "own, sets the options that it needs to count builds, and runs with new buffers each time"
    )


def unknown_options(worker: TargetWorker) -> Iterator[str]:
    """Yields a message for each option whose name is not in the plugin's library."""
    prefix, options = worker.provider.option_prefix, worker.options(None)
    if prefix is None or not options:
        return
    known = worker.ask(request("worker.option_names.find", prefix), "call", START_SECONDS).value
    if not known:
        return  # this release keeps its option names in another form, so nothing can be said
    for option in options:
        if option not in known:
            nearest = difflib.get_close_matches(option, known, n=1)
            hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
            yield f"the provider ignores the option {option!r}, which it doesn't know{hint}"


def _normalised(value: str) -> str:
    """An option's value in lower case, with "1" and "0" spelled as booleans."""
    return {"1": "true", "0": "false"}.get(value, value.lower())
