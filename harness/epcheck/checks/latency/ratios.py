"""Words the ratio of two times, so that it agrees with the medians that stand beside it.

`slowdowns` estimates a ratio from the least disturbed runs, while a median is of all runs. The
medians' own ratio is the one stated. The estimate is added only where the two tell another story.
"""

from dataclasses import dataclass

from epcheck.checks.latency.slowdowns import TimingChange

WHY_THEY_DIFFER = (
    "A median is of all runs, so other work on the machine moves it; "
    "the verdict goes by the least disturbed runs."
)
"""Stands once wherever a `StatedRatio` doesn't agree."""
_MAX_RATIO = 1e9
"""Keeps a ratio and its inverse finite, whatever times a user's test recorded."""


@dataclass(frozen=True)
class StatedRatio:
    """A change, with the two medians that are shown for it."""

    change: TimingChange
    old_seconds: float
    new_seconds: float

    @property
    def of_medians(self) -> float:
        """The new median over the old, each rounded as it is shown."""
        ratio = float(f"{self.new_seconds:.3g}") / float(f"{self.old_seconds:.3g}")
        return min(max(ratio, 1 / _MAX_RATIO), _MAX_RATIO)

    @property
    def agrees(self) -> bool:
        """True if the medians' ratio is within the estimate's interval, or there is no verdict."""
        change = self.change
        return change.verdict == "unclear" or change.low <= self.of_medians <= change.high

    def as_percent(self) -> str:
        """The change from old to new with its interval, as in `+40% (+31% to +52%)`."""
        change, medians = self.change, f"{self.of_medians - 1:+.0%}"
        interval = f"({change.low - 1:+.0%} to {change.high - 1:+.0%})"
        if self.agrees:
            return f"{medians} {interval}"
        estimate = f"{change.ratio - 1:+.0%} {interval}"
        return f"{medians} by the medians, but {estimate} by the least disturbed runs"

    def as_factor(self, shape: str) -> str:
        """How many times as fast the faster side is, as in `2.5x at N=1`.

        If neither side is faster, there is a factor only where the medians suggest otherwise.
        """
        medians, estimate = self.of_medians, self.change.ratio
        if self.change.verdict not in ("slower", "faster"):
            apart = f" (though the medians differ {max(medians, 1 / medians):.3g}x)"
            return f"at {shape}{'' if self.agrees else apart}"
        if self.change.verdict == "faster":
            medians, estimate = 1 / medians, 1 / estimate
        if self.agrees:
            return f"{medians:.3g}x at {shape}"
        return f"{medians:.3g}x at {shape} (but {estimate:.3g}x by the least disturbed runs)"
