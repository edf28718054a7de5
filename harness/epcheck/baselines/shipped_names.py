"""The shipped baselines are about providers, whatever a user has called their targets."""

from collections.abc import Mapping

from epcheck.baselines.file import BaselineFile
from epcheck.providers import BUILT_IN
from epcheck.records.targets import DRY_SUFFIX, TargetInfo, TargetSpec

_NOT_PLUGINS = {provider.name for provider in BUILT_IN if not provider.package}


def unusual(spec: TargetSpec, info: TargetInfo) -> dict[str, str]:
    """What the shipped baselines call a target or a stack's members, where that isn't its name."""
    providers = info.stack or {spec.name: info.provider or ""}
    names = {
        member.name: _usual_name(member, provider)
        for member in spec.stack or [spec]
        if (provider := providers.get(member.name))
    }
    return {own: usual for own, usual in names.items() if own != usual}


def _usual_name(spec: TargetSpec, provider: str) -> str:
    name = provider.removesuffix("ExecutionProvider").lower()
    if provider in _NOT_PLUGINS and (spec.library or spec.package):
        name += "-plugin"  # it has only borrowed the provider's name
    return name + "-profiles" * spec.explicit_profiles + DRY_SUFFIX * spec.dry


def for_targets(file: BaselineFile, usual: Mapping[str, str]) -> BaselineFile:
    def renamed(names: list[str]) -> list[str]:
        kept = [n for n in names if n not in usual and n.removesuffix(DRY_SUFFIX) not in usual]
        for own, name in usual.items():
            if name in names or name + DRY_SUFFIX in names:
                kept.append(own if name in names else own + DRY_SUFFIX)
        return kept

    entries = [
        entry.model_copy(update={"target": targets})
        for entry in file.known
        if (targets := renamed(entry.target)) or not entry.target
    ]
    return file.model_copy(update={"known": entries})
