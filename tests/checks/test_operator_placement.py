"""A case's subject earns credit only if the provider ran it, or what it was turned into."""

from types import SimpleNamespace

import pytest

from epcheck.checks.operator_placement import operator_metrics
from epcheck.records.observations import Placement, SessionRecord


@pytest.mark.parametrize(
    ("taken", "place"),
    [(("Add", "Swish"), "provider"), (("Add", "Sigmoid", "Mul"), "provider"), (("Add",), "gone")],
)
def test_a_subject_that_was_folded_away_has_not_run_on_the_provider(taken, place):
    model = SimpleNamespace(
        operators=[("Swish", 24, "float"), ("Add", 14, "float")],
        ops=("Swish", "Add"),
        subjects=("Swish",),
        settings=None,
    )
    record = SessionRecord("Acme", False, placement=Placement({"Acme": 1}, taken={"Acme": taken}))
    assert operator_metrics(model, record)["operators"]["Swish 24 float"] == place
