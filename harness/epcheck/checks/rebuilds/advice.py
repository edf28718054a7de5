"""What to do about rebuilds, and whether the profile that we advise was seen to work."""

from collections.abc import Sequence
from typing import Any

from epcheck.checks import verdicts
from epcheck.checks.rebuilds import judge as rebuilds
from epcheck.providers.base import is_on
from epcheck.records.messages import Options
from epcheck.records.observations import SessionRecord
from epcheck.records.results import Verdict

PASTE = "set the provider options for one build, which follow, and are in metrics.advice"


def without_profiles(options: Options, unnameable: Sequence[str]) -> str:
    if unnameable:
        return f"rename the tensor {unnameable[0]!r}, which the provider can't take in a profile"
    if is_on(options.get("disable_dynamic_shapes")):
        return "drop the option disable_dynamic_shapes, or pad the inputs to one shape"
    return "pad the inputs to one shape, or keep a session for each of a few shapes"


def verification(
    record: SessionRecord | None, ops: Sequence[str], parity: Verdict | None
) -> dict[str, Any]:
    """`trial` ran the same steps, from cold, with the advised options."""
    if record is None:
        return {"verified": False, "why_not": "--verify-advice is no"}
    if why_not := _flaw(record, ops, parity):
        return {"verified": False, "why_not": why_not}
    return {"verified": True, "builds": record.builds, "timing": rebuilds.timing(record)}


def caveats(
    uncached: int, follows_data: bool, misses_rows: bool, unmeasured: Sequence[str]
) -> list[str]:
    said = []
    if uncached:
        said.append(
            f"with these options every process builds {uncached} engine(s) again, even with a "
            "cache: the provider takes another engine's names for a change of profile"
        )
    if follows_data:
        said.append("inner sizes depend on the data, so widen their ranges for your own")
    elif misses_rows:
        said.append("inner ranges hold for the rows that ran, so widen them for the log's others")
    if unmeasured:
        said.append(
            f"{', '.join(map(repr, unmeasured))} could not be measured: the ranges are those that "
            "the provider stored, with 1 for each fixed axis, which it doesn't read"
        )
    return said


def _flaw(record: SessionRecord, ops: Sequence[str], parity: Verdict | None) -> str | None:
    if record.failure:
        return verdicts.of_failure(record, record.failure).message
    if doubt := rebuilds.doubt_about_count(record, ops):
        return doubt
    if record.fell_back or record.builds is None or any(record.builds[1:]):
        return f"with them the builds were {record.builds}"
    return f"with them, {parity.message}" if parity and parity.status == "fail" else None
