"""Targets that are made of other targets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.errors import InputError
from epcheck.providers import provider_for
from epcheck.providers.stacked import may_build, members_of
from epcheck.records.targets import TargetSpec
from epcheck.target_names import unknown_target

# The stand-in for TensorRT includes that for CUDA.
_SHARE_A_DRIVER = {"cuda", "tensorrt"}


def resolve(
    specs: Mapping[str, TargetSpec], stacks: Mapping[str, Sequence[str]], path: Path | None
) -> dict[str, TargetSpec]:
    """`specs` has each stack with no more than its own table gives it."""

    def flat(name: str, within: tuple[str, ...]) -> TargetSpec:
        if name in within:
            cycle = " -> ".join([*within[within.index(name) :], name])
            raise InputError(f"{path}: targets.{name}.stack: it contains itself: {cycle}")
        if name not in stacks:
            return specs[name]
        where = f"{path}: targets.{name}.stack"
        for member in (member for member in stacks[name] if member not in specs):
            raise InputError(f"{where}: {unknown_target(member, specs)}")
        parts = [flat(member, (*within, name)) for member in stacks[name]]
        members = [member for part in parts for member in members_of(part)]
        if problem := _conflict(specs[name], members):
            raise InputError(f"{where}: {problem}")
        return stacked(specs[name], members)

    return {name: flat(name, ()) for name in specs}


def stacked(own: TargetSpec, members: Sequence[TargetSpec]) -> TargetSpec:
    """The first member with the others behind it, under the name and interpreter of `own`."""
    python = own.python or next((member.python for member in members if member.python), None)
    env = {name: value for member in members for name, value in member.env.items()} | own.env
    entries = {
        key: value for each in (*members, own) for key, value in each.session_options.items()
    }
    members = [replace(each, python=python, env=env, session_options=entries) for each in members]
    lead, *behind = members
    # The first member's evidence of builds stands for the stack only if no other builds.
    evidence = own if any(may_build(provider_for(member)) for member in behind) else lead
    return replace(
        lead,
        name=own.name,
        stack=tuple(members) if behind else (),
        dry=any(member.dry for member in members),
        precision=own.precision or (None if behind else lead.precision),
        static_shapes=any(member.static_shapes for member in members),
        configured=True,
        wraps=own.wraps,
        build_log=own.build_log or evidence.build_log,
        cache_option=evidence.cache_option,
        cache_glob=evidence.cache_glob,
        cache_options=evidence.cache_options,
    )


def _conflict(own: TargetSpec, members: Sequence[TargetSpec]) -> str | None:
    """Why the members can't be in one session."""
    for at, later in enumerate(members[1:], 1):
        if later.explicit_profiles:
            return f"{later.name} has explicit profiles, which only the first member can have"
        for earlier in members[:at]:
            if problem := _same_provider(earlier, later) or _apart(own, earlier, later):
                return f"{earlier.name} and {later.name} {problem}"
    return None


def _same_provider(one: TargetSpec, other: TargetSpec) -> str | None:
    alike = (one.library or one.package or one.entry) == (other.library or other.package)
    if one.entry != other.entry and not alike:
        return None
    if one.provider and other.provider and one.provider != other.provider:
        return "are in one library, which can be registered for only one member"
    return "are the same provider, and a session has each provider once"


def _apart(own: TargetSpec, one: TargetSpec, other: TargetSpec) -> str | None:
    pythons = [spec.python for spec in (one, other) if spec.python]
    if not own.python and len(set(map(_environment, pythons))) > 1:
        return (
            f"can't share a process: they run under {pythons[0]} and {pythons[1]}. "
            "Give the stack a `python` that has both providers"
        )
    for name in sorted((one.env.keys() & other.env.keys()) - own.env.keys()):
        if one.env[name] != other.env[name]:
            return f"can't share a process: they set {name} differently. Set it for the stack"
    for key in sorted(one.session_options.keys() - own.session_options.keys()):
        if other.session_options.get(key, value := one.session_options[key]) != value:
            return f"can't share a session: they set {key} differently. Set it for the stack"
    families = {provider_for(spec).dry_family for spec in (one, other)}
    if None in families or not (one.dry or other.dry):
        return None
    if one.dry != other.dry and families <= _SHARE_A_DRIVER:
        return "can't share a process: one needs the real driver, and the other its stand-in"
    if one.dry and other.dry and not families <= _SHARE_A_DRIVER:
        return "can't share a process, which has room for one dry driver"
    return None


def _environment(python: str) -> Path:
    """`python` and `python3` of one folder are one environment, though its links lead elsewhere."""
    path = Path(python)
    return path.parent.resolve() if path.is_absolute() else path
