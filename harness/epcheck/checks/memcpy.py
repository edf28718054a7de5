"""`memcpy`: the copies that ONNX Runtime inserted between host and device."""

from epcheck.checks.common import lost_evidence, unless_provider_ran
from epcheck.records.observations import Trial
from epcheck.records.results import Verdict


def judge(trial: Trial, budget: int | None) -> Verdict:
    copies = trial.copies
    if copies is None:
        metrics = {"to_host": None, "from_host": None}
        return lost_evidence("the log doesn't say which copies were inserted", metrics)
    counts = {"to_host": copies.to_host, "from_host": copies.from_host}
    text = f"{copies.to_host} to the host, {copies.from_host} from it"
    if budget is not None and copies.total > budget:
        text += f": {copies.total} Memcpy nodes, over the budget of {budget}"
        return unless_provider_ran(trial, Verdict("fail", text, "budget", "model", counts))
    return unless_provider_ran(trial, Verdict("pass", text, metrics=counts))
