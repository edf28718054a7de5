"""Describes a stack: a target that has the providers of several other targets in one session.

Those targets are the stack's members, in order of priority.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from epcheck.providers.base import Provider
from epcheck.records.arithmetic import Arithmetic
from epcheck.records.messages import CPU, Options, Stack
from epcheck.records.observations import Build
from epcheck.records.targets import Precision, TargetSpec


class StackedProvider(Provider):
    """Presents the members of a stack as one provider.

    The stack's options, profiles and caches are those of its first member, the lead. The other
    members keep their own options.
    """

    def __init__(self, members: Sequence[tuple[Provider, TargetSpec]]) -> None:
        self._members = members
        self._lead = lead = members[0][0]
        providers = [provider for provider, _ in members]
        self.name, self.takes_profiles = lead.name, lead.takes_profiles
        self.options_for_one_model = lead.options_for_one_model
        self.logs_hits_as_builds = lead.logs_hits_as_builds
        self.device_memory = any(provider.device_memory for provider in providers)
        self.slow_builds = any(provider.slow_builds for provider in providers)
        self.may_compile = any(provider.may_compile for provider in providers)
        self.builds_last_for_process = any(
            provider.builds_last_for_process for provider in providers
        )
        parts = (part for provider in providers for part in provider.native_parts)
        self.native_parts = tuple(dict.fromkeys(parts))
        # The cache folder is used to count all builds, but wouldn't show another member's.
        if not any(map(may_build, providers[1:])):
            self.engine_glob, self.cache_glob = lead.engine_glob, lead.cache_glob

    def options(self, spec: TargetSpec, cache: Path | None) -> Options:
        return self._lead.options(self._members[0][1], cache)

    def other_options(self, spec: TargetSpec) -> tuple[Options, ...]:
        return self._lead.other_options(self._members[0][1])

    def timing_cache_options(self, folder: Path) -> Options:
        return self._lead.timing_cache_options(folder)

    def compile_options(self, path: Path, embed: bool) -> Options:
        return self._lead.compile_options(path, embed)

    def context_path_options(self, path: Path) -> Options:
        return self._lead.context_path_options(path)

    def stack(self, spec: TargetSpec, options: Options) -> Stack:
        member_names = {member.entry for _, member in self._members}
        entries: dict[str, Options] = {}
        for index, (provider, member) in enumerate(self._members):
            member_options = options if index == 0 else provider.options(member, None)
            (name, own_options), *fallbacks = provider.stack(member, member_options)
            entries[name] = own_options
            # TensorRT brings CUDA along as a fallback, unless CUDA is itself a member.
            for name, fallback_options in fallbacks:
                if name != CPU and name not in member_names:
                    entries[name] = fallback_options
        entries.setdefault(CPU, {})
        return tuple(entries.items())

    def environment(self, spec: TargetSpec) -> dict[str, str | None]:
        changes: dict[str, str | None] = {}
        for provider, member in self._members:
            changes |= provider.environment(member)
        return changes

    def precision(self, spec: TargetSpec) -> Precision:
        """The declared precision, else the coarsest of any member."""
        precisions = [provider.precision(member) for provider, member in self._members]
        return spec.precision or max(precisions, key=get_args(Precision).index)

    def arithmetic(self, spec: TargetSpec) -> Arithmetic:
        members = [provider.arithmetic(member) for provider, member in self._members]
        return Arithmetic(fast_algorithms=any(member.fast_algorithms for member in members))

    def as_shipped(self, spec: TargetSpec) -> TargetSpec:
        if spec.precision:
            return spec
        stack = [
            replace(declared, precision=provider.as_shipped(member).precision)
            for (provider, member), declared in zip(self._members, spec.stack, strict=True)
        ]
        return replace(spec, stack=tuple(stack))

    def quietly(self, options: Options) -> Options:
        return self._lead.quietly(options)

    def builds(self, log: str) -> tuple[Build, ...] | None:
        """The builds of all members. None if no member builds, or if one doesn't log its builds."""
        builders = [provider for provider, _ in self._members if may_build(provider)]
        builds: tuple[Build, ...] = ()
        for provider in builders:
            logged = provider.builds(log)
            if logged is None:
                return None  # a partial count would be taken for the total
            builds += logged
        return builds if builders else None

    def contradiction(self, log: str) -> str | None:
        for provider, _ in self._members:
            if reason := provider.contradiction(log):
                return reason
        return None

    def ignored_options(self, options: Options, log: str) -> dict[str, str]:
        ignored: dict[str, str] = {}
        for index, (provider, member) in enumerate(self._members):
            ignored |= provider.ignored_options(options if index == 0 else member.options, log)
        return ignored


def may_build(provider: Provider) -> bool:
    """True if the provider may compile engines, or logs builds of its own such as shaders."""
    return provider.may_compile or provider.builds("") is not None


def members_of(spec: TargetSpec) -> tuple[TargetSpec, ...]:
    """The members of a stack. Any other target is its own only member.

    The first member gets the stack's current options, which may differ from its declared ones.
    """
    if not spec.stack:
        return (spec,)
    return (replace(spec.stack[0], options=spec.options), *spec.stack[1:])
