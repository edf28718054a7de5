"""Builds the specs of stacks: targets that put several other targets' providers in one session.

A `stack` key lists the members in order of priority. A member may itself be a stack.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.errors import InputError
from epcheck.processes.interpreter import find_interpreter
from epcheck.providers import provider_for
from epcheck.providers.stacked import may_build, members_of
from epcheck.records.targets import TargetSpec
from epcheck.target_names import unknown_target

# The stand-in for TensorRT includes that for CUDA.
_SHARE_A_DRIVER = {"cuda", "tensorrt"}


def resolve_stacks(
    specs: Mapping[str, TargetSpec], stacks: Mapping[str, Sequence[str]], path: Path | None
) -> dict[str, TargetSpec]:
    """Returns `specs` with each stack completed from its members.

    In `specs`, a stack has only what its own table gives it. `stacks` holds the members' names.
    """

    def resolved(name: str, within: tuple[str, ...]) -> TargetSpec:
        if name in within:
            cycle = " -> ".join([*within[within.index(name) :], name])
            raise InputError(f"{path}: targets.{name}.stack: it contains itself: {cycle}")
        if name not in stacks:
            return specs[name]
        where = f"{path}: targets.{name}.stack"
        for member in stacks[name]:
            if member not in specs:
                raise InputError(f"{where}: {unknown_target(member, specs)}")
        parts = [resolved(member, (*within, name)) for member in stacks[name]]
        members = [member for part in parts for member in members_of(part)]
        if problem := _conflict(specs[name], members):
            raise InputError(f"{where}: {problem}")
        return stacked(specs[name], members)

    return {name: resolved(name, ()) for name in specs}


def stacked(own: TargetSpec, members: Sequence[TargetSpec]) -> TargetSpec:
    """Combines members into one spec: the first member's, with the stack's `own` settings."""
    python = own.python or next((member.python for member in members if member.python), None)
    env = {name: value for member in members for name, value in member.env.items()} | own.env
    entries = {
        key: value for each in (*members, own) for key, value in each.session_options.items()
    }
    members = [replace(each, python=python, env=env, session_options=entries) for each in members]
    first, *others = members
    # The first member's evidence of builds stands for the stack only if no other member builds.
    evidence = own if any(may_build(provider_for(member)) for member in others) else first
    return replace(
        first,
        name=own.name,
        stack=tuple(members) if others else (),
        dry=any(member.dry for member in members),
        precision=own.precision or (None if others else first.precision),
        static_shapes=any(member.static_shapes for member in members),
        configured=True,
        wraps=own.wraps,
        build_log=own.build_log or evidence.build_log,
        cache_option=evidence.cache_option,
        cache_glob=evidence.cache_glob,
        cache_options=evidence.cache_options,
    )


def _conflict(own: TargetSpec, members: Sequence[TargetSpec]) -> str | None:
    """Says why the members can't be in one session, if they can't."""
    for index, later in enumerate(members[1:], 1):
        if later.explicit_profiles:
            return f"{later.name} has explicit profiles, which only the first member can have"
        for earlier in members[:index]:
            problem = _provider_conflict(earlier, later) or _process_conflict(own, earlier, later)
            if problem:
                return f"{earlier.name} and {later.name} {problem}"
    return None


def _provider_conflict(earlier: TargetSpec, later: TargetSpec) -> str | None:
    """Describes the conflict if two members have the same provider or library."""
    source = earlier.library or earlier.package or earlier.entry
    if earlier.entry != later.entry and source != (later.library or later.package):
        return None
    if earlier.provider and later.provider and earlier.provider != later.provider:
        return "are in one library, which can be registered for only one member"
    return "are the same provider, and a session has each provider once"


def _process_conflict(own: TargetSpec, earlier: TargetSpec, later: TargetSpec) -> str | None:
    """Describes a conflict of interpreter, environment, session options or dry driver."""
    pythons = [spec.python for spec in (earlier, later) if spec.python]
    if not own.python and len(set(map(_environment, pythons))) > 1:
        return (
            f"can't share a process: they run under {pythons[0]} and {pythons[1]}. "
            "Give the stack a `python` that has both providers"
        )
    for name in sorted((earlier.env.keys() & later.env.keys()) - own.env.keys()):
        if earlier.env[name] != later.env[name]:
            return f"can't share a process: they set {name} differently. Set it for the stack"
    for key in sorted(earlier.session_options.keys() - own.session_options.keys()):
        value = earlier.session_options[key]
        if later.session_options.get(key, value) != value:
            return f"can't share a session: they set {key} differently. Set it for the stack"
    families = {provider_for(spec).dry_family for spec in (earlier, later)}
    if None in families or not (earlier.dry or later.dry):
        return None
    if earlier.dry != later.dry and families <= _SHARE_A_DRIVER:
        return "can't share a process: one needs the real driver, and the other its stand-in"
    if earlier.dry and later.dry and not families <= _SHARE_A_DRIVER:
        return "can't share a process, which has room for one dry driver"
    return None


def _environment(python: str) -> Path:
    """Identifies an interpreter's environment by its folder, which `python3` shares with `python`.

    The interpreter itself isn't resolved: in a virtual environment, it is a link that leads out.
    """
    path = Path(find_interpreter(python))
    return path.parent.resolve() if path.is_absolute() else path
