"""Several targets' providers in one session, as if they were one provider."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from epcheck.providers.base import Provider
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.observations import Build
from epcheck.records.targets import Precision, TargetSpec

Member = tuple[Provider, TargetSpec]


class Stacked(Provider):
    """Options, profiles and caches are the first member's. The others keep their own options."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members
        self._lead = lead = members[0][0]
        every = [provider for provider, _ in members]
        self.name, self.takes_profiles = lead.name, lead.takes_profiles
        self.options_for_one_model = lead.options_for_one_model
        self.logs_hits_as_builds = lead.logs_hits_as_builds
        self.device_memory = any(each.device_memory for each in every)
        self.may_compile = any(each.may_compile for each in every)
        self.builds_last_for_process = any(each.builds_last_for_process for each in every)
        self.native_parts = tuple(dict.fromkeys(p for each in every for p in each.native_parts))
        # A cache is a witness of every build, which it can't be of another member's.
        if not any(map(may_build, every[1:])):
            self.engine_glob, self.cache_glob = lead.engine_glob, lead.cache_glob

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        return self._lead.options(self._members[0][1], cache)

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return self._lead.other_options(self._members[0][1])

    def compile_options(self, path: Path, embed: bool) -> Options:
        return self._lead.compile_options(path, embed)

    def stack(self, spec: TargetSpec, options: Options) -> Stack:
        named = {member.entry for _, member in self._members}
        entries: dict[str, Options] = {}
        for at, (provider, member) in enumerate(self._members):
            first, *helpers = provider.stack(
                member, provider.options(member, None) if at else options
            )
            # TensorRT brings CUDA along, unless the stack has a place for that.
            entries |= [first, *(each for each in helpers if each[0] not in (*named, CPU))]
        return tuple((entries | {CPU: entries.get(CPU, {})}).items())

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        each = (provider.environment(member) for provider, member in self._members)
        return {name: value for changes in each for name, value in changes.items()}

    def precision(self, spec: TargetSpec) -> Precision:
        each = (provider.precision(member) for provider, member in self._members)
        return spec.precision or max(each, key=get_args(Precision).index)

    def as_shipped(self, spec: TargetSpec) -> TargetSpec:
        if spec.precision:
            return spec
        pairs = zip(self._members, spec.stack, strict=True)
        precisions = [(own, p.as_shipped(member).precision) for (p, member), own in pairs]
        return replace(spec, stack=tuple(replace(own, precision=p) for own, p in precisions))

    def quietly(self, options: Options) -> Options:
        return self._lead.quietly(options)

    def builds(self, log: str) -> tuple[Build, ...] | None:
        told = [provider.builds(log) for provider, _ in self._members if may_build(provider)]
        if not told or None in told:
            return None  # the others' count would pass for the whole
        return tuple(build for builds in told for build in builds or ())

    def contradiction(self, log: str) -> str | None:
        return next(filter(None, (each.contradiction(log) for each, _ in self._members)), None)

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        ignored: dict[str, str] = {}
        for at, (provider, member) in enumerate(self._members):
            ignored |= provider.ignored_options(member.options if at else options, log)
        return ignored


def may_build(provider: Provider) -> bool:
    return provider.may_compile or provider.builds("") is not None


def members_of(spec: TargetSpec) -> tuple[TargetSpec, ...]:
    """A plain target is its own only member. The first has whatever options the stack has now."""
    if not spec.stack:
        return (spec,)
    return (replace(spec.stack[0], options=spec.options), *spec.stack[1:])
