"""The view of `rebuilds` copes with whatever a user's test recorded under its metrics' names."""

import pytest

from epcheck.checks.rebuilds import view
from epcheck.checks.rebuilds.metrics import RebuildsMetrics
from epcheck.records.results import Result

ADVICE = {"options": {"key": "value"}, "verified": True, "caveats": [], "builds": [1, 0]}
VALID = {"builds": [0, 1, 1], "rebuilds": 1, "cautions": [], "cure": "paste", "advice": ADVICE}
ODD_VALUES = [None, 3, "text", [], [None], [{}], {}, {"a": []}, ADVICE | {"builds": []}]


def shown(metrics, check):
    """All the text that the view makes of a result with these metrics."""
    result = Result("case", "target", check, "pass", metrics=metrics)
    lines = [*view.details(result, True), *view.summary([result], True)]
    return "".join([*(text for line in lines for text, _ in line), *view.warnings([result])])


@pytest.mark.parametrize("check", ["rebuilds", "custom"])
@pytest.mark.parametrize("name", RebuildsMetrics.model_fields)
def test_odd_value_hides_only_itself(check, name):
    for value in ODD_VALUES:
        text = shown(VALID | {name: value}, check)
        assert '"key": "value"' in text or name == "advice"
        shown({"rebuilds": 1, name: value}, check)


def test_other_checks_metrics_show_nothing():
    assert shown({"causes": [{"op": "Det", "why": "no kernel"}], "dims": {"N": 4}}, "custom") == ""
