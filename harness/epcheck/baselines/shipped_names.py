"""Applies the shipped baselines by provider, whatever names a user has given the targets."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from epcheck import shipped
from epcheck.baselines.file import BaselineFile
from epcheck.providers import BUILT_IN
from epcheck.records.targets import DRY_SUFFIX, TargetInfo, TargetSpec

_NOT_PLUGINS = {provider.name for provider in BUILT_IN if not provider.package}


def aliases_of(spec: TargetSpec, info: TargetInfo) -> dict[str, str]:
    """Maps a target, or each member of a stack, to its name in the shipped baselines.

    A target that has the same name there is left out.
    """
    providers = info.stack or {spec.name: info.provider or ""}
    names = {
        member.name: _shipped_name(member, provider)
        for member in spec.stack or [spec]
        if (provider := providers.get(member.name))
    }
    return {name: alias for name, alias in names.items() if name != alias}


def _shipped_name(spec: TargetSpec, provider: str) -> str:
    name = provider.removesuffix("ExecutionProvider").lower()
    if provider in _NOT_PLUGINS and (spec.library or spec.package):
        name += "-plugin"  # it has only borrowed the provider's name
    if spec.explicit_profiles:
        name += "-profiles"
    return name + DRY_SUFFIX if spec.dry else name


def paths_for(targets: Iterable[str]) -> list[Path]:
    """The shipped files to read for a generated case on these targets, by their shipped names.

    A file `suites_TARGET.toml` is long, so it is left out unless its target is among them.
    """
    wanted = {f"suites_{name.removesuffix(DRY_SUFFIX)}" for name in targets}
    paths = sorted(shipped.BASELINES.glob("*.toml"))
    return [path for path in paths if path.stem in wanted or not path.stem.startswith("suites_")]


def for_targets(file: BaselineFile, aliases: Mapping[str, str]) -> BaselineFile:
    """Rewrites a shipped file for the user's targets, which `aliases` maps to shipped names."""

    def renamed(names: list[str]) -> list[str]:
        # An entry must not apply to another provider that the user has given its name.
        kept = [n for n in names if n not in aliases and n.removesuffix(DRY_SUFFIX) not in aliases]
        for target, alias in aliases.items():
            if alias in names:
                kept.append(target)
            elif alias + DRY_SUFFIX in names:
                kept.append(target + DRY_SUFFIX)
        return kept

    entries = [
        entry.model_copy(update={"target": targets})
        for entry in file.known
        if (targets := renamed(entry.target)) or not entry.target
    ]
    return file.model_copy(update={"known": entries})
