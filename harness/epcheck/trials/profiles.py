"""Explicit TensorRT profiles, derived from the steps that a session will run."""

from collections.abc import Mapping, Sequence

import numpy as np

from epcheck.corpus import profile_fit
from epcheck.corpus.model import Model, Step
from epcheck.corpus.profile_syntax import Profiles, Range, Ranges, Sizes, of_options
from epcheck.records.observations import StoredProfile, Trial
from epcheck.records.targets import TargetSpec
from epcheck.trials.measuring import Ruler, Seen
from epcheck.trials.station import Feeds

Bounds = Mapping[int, Sequence[tuple[int, int, int]]]


def given_to(spec: TargetSpec, model: Model) -> Profiles | None:
    """The user's own, where they hold on this target."""
    if spec.explicit_profiles and model.profiles:
        return model.profiles
    return of_options(spec.options, f"the options of {spec.name}")


def taken_in(trial: Trial) -> StoredProfile:
    """The tensors for which its engines need a profile, with the axes that vary."""
    engines = trial.stored_profiles.values()
    return {name: axes for engine in engines for name, axes in engine.items()}


def of_inputs(model: Model, steps: Sequence[Step]) -> Seen:
    """The inputs with a dynamic dimension."""
    return {
        spec.name: [np.shape(step.feeds[spec.name]) for step in steps]
        for spec in model.inputs
        if spec.is_dynamic and all(isinstance(s.feeds.get(spec.name), np.ndarray) for s in steps)
    }


def with_corners(model: Model, steps: Sequence[Step]) -> list[Feeds]:
    """The steps, then all inputs at their least and at their most.

    The inputs' ranges admit those, so an inner tensor's range has to as well.
    """
    seen, feeds = of_inputs(model, steps), [step.feeds for step in steps]
    for pick in min, max:
        corner = {name: tuple(map(pick, zip(*each, strict=False))) for name, each in seen.items()}
        if not any(all(seen[n][at] == corner[n] for n in seen) for at in range(len(steps))):
            feeds.append(profile_fit.resized(feeds[0], corner))
    return feeds


def covering(seen: Seen, steps: Sequence[Step]) -> dict[str, tuple[Range, ...]]:
    """The narrowest profile, tuned for a log's commonest row, else for the largest shape."""
    usual = next((at for at, step in enumerate(steps) if step.commonest), None)
    return {
        name: (_around(sizes, None if usual is None else sizes[usual]),)
        for name, sizes in seen.items()
        if len(sizes) >= len(steps)
    }


def of_everything(model: Model, steps: Sequence[Step], ruler: Ruler) -> Ranges:
    """For whichever tensors the engines of a split graph turn out to take."""
    given = model.profiles
    if given is None:
        return covering(ruler.everything(model, with_corners(model, steps)), steps)
    measured = []
    for index in range(given.count):
        points = [profile_fit.at(given, model, steps[0], index, w) for w in ("opt", "min", "max")]
        points += [s for s in steps if index == 0 and not profile_fit.outside(given, model, s)]
        measured.append(ruler.everything(model, [point.feeds for point in points]))
    return {
        name: tuple(_around(seen[name], seen[name][0]) for seen in measured)
        for name in measured[0]
        if all(len(seen.get(name, ())) >= 3 for seen in measured)
    }


def as_stored(axes: Bounds) -> tuple[Range, ...]:
    """For a tensor that can't be measured. The provider reads only the axes that vary."""
    bounds = [axes[axis][0] if axis in axes else (1, 1, 1) for axis in range(max(axes) + 1)]
    return (Range(*zip(*bounds, strict=True)),)


def _around(sizes: Sequence[Sizes], opt: Sizes | None) -> Range:
    low, high = (tuple(map(pick, zip(*sizes, strict=False))) for pick in (min, max))
    return Range(low, opt or high, high)
