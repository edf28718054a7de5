"""The base class of the typed metrics that the checks write to results.json."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import pydantic

from epcheck.records.results import Verdict


class Metrics(pydantic.BaseModel):
    """Some of the keys of a result's `metrics`. Only the fields that were set are written.

    A top-level class gives each field a default, since a result may have any of them or none.
    """

    model_config = pydantic.ConfigDict(defer_build=True)

    @classmethod
    def read(cls, metrics: Mapping[str, Any]) -> Self:
        """Reads this class's fields from a result's metrics, and skips those of another type.

        A user's test may have recorded anything under the same name.
        """
        try:
            return cls.model_validate(metrics)
        except pydantic.ValidationError as error:
            invalid = {problem["loc"][0] for problem in error.errors()}
            return cls.model_validate({key: metrics[key] for key in metrics.keys() - invalid})

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True)

    def added_to(self, verdict: Verdict) -> Verdict:
        """The verdict, with these metrics laid over its own."""
        return replace(verdict, metrics=verdict.metrics | self.as_dict())
