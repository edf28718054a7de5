"""Every target that a run may name: built in, installed as a plugin package, or configured."""

import pkgutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from epcheck.config import devices, stacks
from epcheck.config.file import Config, TargetTable
from epcheck.errors import InputError
from epcheck.providers import BUILT_IN, provider_for
from epcheck.records.targets import DRY_SUFFIX, TargetSpec
from epcheck.target_names import meant, unknown_target, usual_spelling

_PLUGIN_PREFIX = "onnxruntime_ep_"


def catalogue(config: Config, slot: int | None = None) -> dict[str, TargetSpec]:
    """`slot` is a pytest-xdist worker's number on its host, which decides its devices."""
    real = _built_in()
    twinned = [name for name, spec in real.items() if provider_for(spec).dry_family]
    real |= _installed_plugins(real)
    config = _respelt(config, [*real, *(name + DRY_SUFFIX for name in twinned)])
    members = {name: table.stack for name, table in config.targets.items() if table.stack}
    for name in members.keys() & {*real, *(name + DRY_SUFFIX for name in twinned)}:
        raise InputError(f"{config.path}: targets.{name}: a stack needs a name of its own")
    specs = {name: _configure(spec, config) for name, spec in real.items()}
    for name in twinned:
        twin = replace(specs[name], name=name + DRY_SUFFIX, dry=True, configured=False, wraps=())
        specs[twin.name] = _configure(twin, config)
    for name in config.targets:
        if name not in specs:
            specs[name] = _new_target(name, config, specs)
    for spec in specs.values():
        _check(spec, config.path)
        _check_wraps(spec, specs, config.path)
    specs = {name: devices.deal(spec, config, slot) for name, spec in specs.items()}
    return stacks.resolve(specs, members, config.path)


def named(name: str, specs: dict[str, TargetSpec]) -> TargetSpec:
    """By any spelling of its name, or by a provider that no other target has."""
    if found := meant(name, specs):
        return specs[found]
    spelt = usual_spelling(name)
    users = [s for s in specs.values() if s.provider and usual_spelling(s.provider) == spelt]
    if len(alone := [spec for spec in users if not spec.stack]) == 1:
        return alone[0]
    raise InputError(unknown_target(name, specs))


def _respelt(config: Config, built_in: Collection[str]) -> Config:
    """With each target under its own name. A table that brings a provider names a new one."""
    known = {*built_in, *(name for name, table in config.targets.items() if table.defines_target)}
    tables: dict[str, TargetTable] = {}
    written: dict[str, str] = {}
    for name, table in config.targets.items():
        own = meant(name, known) or name
        if written.setdefault(own, name) != name:
            raise InputError(
                f"{config.path}: targets.{written[own]} and targets.{name} are one target; "
                "join their tables"
            )
        lists = {"stack": table.stack, "wraps": table.wraps}
        update = {key: [meant(n, known) or n for n in each] for key, each in lists.items() if each}
        tables[own] = table.model_copy(update=update)
    return replace(config, targets=tables)


def _built_in() -> dict[str, TargetSpec]:
    specs = []
    for provider in BUILT_IN:
        spec = TargetSpec(provider.target_name, provider.name, package=provider.package)
        specs.append(spec)
        if provider.takes_profiles:
            specs.append(replace(spec, name=f"{spec.name}-profiles", explicit_profiles=True))
    return {spec.name: spec for spec in specs}


def _installed_plugins(taken: dict[str, TargetSpec]) -> dict[str, TargetSpec]:
    claimed = {spec.package for spec in taken.values()}
    packages = {m.name for m in pkgutil.iter_modules() if m.name.startswith(_PLUGIN_PREFIX)}
    specs = {}
    for package in sorted(packages - claimed):
        name = package.removeprefix(_PLUGIN_PREFIX).replace("_", "-")
        name += "-plugin" if name in taken else ""
        specs[name] = TargetSpec(name, package=package)
    return specs


def _new_target(name: str, config: Config, specs: dict[str, TargetSpec]) -> TargetSpec:
    table = config.targets[name]
    if not table.defines_target:
        raise InputError(
            f"{config.path}: a new target needs `library`, `package` or `provider`, or a `stack`; "
            + unknown_target(name, specs)
        )
    return _configure(TargetSpec(name), config)


def _configure(spec: TargetSpec, config: Config) -> TargetSpec:
    table = config.targets.get(spec.name)
    if table is None:
        return spec
    if table.library or table.package or table.provider:
        provider = table.provider or (spec.provider if table.library or table.package else None)
        library = table.library and str(config.locate(table.library))
        spec = replace(spec, provider=provider, library=library, package=table.package)
    if table.supports is not None:
        spec = replace(spec, supports=tuple(s for each in table.supports for s in each.declared()))
    return replace(
        spec,
        python=config.interpreter(table.python) if table.python else spec.python,
        options=spec.options | _as_text(table.options),
        session_options=spec.session_options | table.session_options,
        env=spec.env | _as_text(table.env),
        device=spec.device if table.device is None else table.device,
        dry=spec.dry or table.dry,
        explicit_profiles=spec.explicit_profiles or table.explicit_profiles,
        static_shapes=spec.static_shapes or table.static_shapes,
        precision=table.precision or spec.precision,
        configured=True,
        build_log=table.build_log or spec.build_log,
        cache_option=table.cache_option or spec.cache_option,
        cache_glob=table.cache_glob or spec.cache_glob,
        cache_options=spec.cache_options | _as_text(table.cache_options),
        wraps=tuple(dict.fromkeys(table.wraps or ())),
        other_options=tuple(map(_as_text, table.other_options)) or spec.other_options,
    )


def _as_text(values: dict[str, str | bool | int | float]) -> dict[str, str]:
    return {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in values.items()}


def _check_wraps(spec: TargetSpec, specs: dict[str, TargetSpec], path: Path | None) -> None:
    for name in spec.wraps:
        if name == spec.name or name not in specs:
            problem = unknown_target(name, specs.keys() - {spec.name})
            problem = "it can't wrap itself" if name == spec.name else problem
            raise InputError(f"{path}: targets.{spec.name}.wraps: {problem}")


def _check(spec: TargetSpec, path: Path | None) -> None:
    provider = provider_for(spec)
    # The twin of a built-in target that was pointed at a plugin just fails to open.
    if spec.configured and spec.dry and not provider.dry_family:
        raise InputError(f"{path}: targets.{spec.name}: there is no dry driver for its provider")
    if spec.device and not (spec.library or spec.package):
        problem = "`device` is for plugins; use the provider's own option, such as device_id"
        raise InputError(f"{path}: targets.{spec.name}: {problem}")
    if spec.configured and spec.explicit_profiles and not provider.takes_profiles:
        raise InputError(f"{path}: targets.{spec.name}: only TensorRT takes explicit profiles")
