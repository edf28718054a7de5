"""Lists every target that a run may name: built in, an installed plugin, or configured.

A built-in GPU target also has a *dry twin*, `NAME-dry`, which runs on a stand-in driver.
"""

import pkgutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from epcheck.config.devices import assign_device
from epcheck.config.file import Config, TargetTable
from epcheck.config.stacks import resolve_stacks
from epcheck.errors import InputError
from epcheck.providers import BUILT_IN, provider_for, with_provider_defaults
from epcheck.records.targets import DRY_SUFFIX, TargetSpec
from epcheck.target_names import meant, unknown_target, usual_spelling

_PLUGIN_PREFIX = "onnxruntime_ep_"


def catalogue(config: Config, slot: int | None = None) -> dict[str, TargetSpec]:
    """Returns every target's spec by name, with the configuration applied and checked.

    `slot` is a pytest-xdist worker's number on its host, which decides its devices.
    """
    real = _built_in()
    twins = {name + DRY_SUFFIX: name for name in real if provider_for(real[name]).dry_family}
    real |= _installed_plugins(real)
    config = _with_canonical_names(config, [*real, *twins])
    members = {name: table.stack for name, table in config.targets.items() if table.stack}
    if taken := members.keys() & {*real, *twins}:
        raise InputError(f"{config.path}: targets.{min(taken)}: a stack needs a name of its own")
    specs = {name: _configure(spec, config) for name, spec in real.items()}
    for name, real_name in twins.items():
        twin = replace(specs[real_name], name=name, dry=True, configured=False, wraps=())
        specs[name] = _configure(twin, config)
    for name, table in config.targets.items():
        if name in specs:
            continue
        if not table.defines_target:
            raise InputError(
                f"{config.path}: a new target needs `library`, `package` or `provider`, "
                f"or a `stack`; {unknown_target(name, specs)}"
            )
        specs[name] = _configure(TargetSpec(name), config)
    for spec in specs.values():
        _check_spec(spec, specs, config.path)
    specs = {name: with_provider_defaults(spec) for name, spec in specs.items()}
    specs = {name: assign_device(spec, config, slot) for name, spec in specs.items()}
    libraries = config.custom_op_libraries
    specs = {name: replace(spec, custom_op_libraries=libraries) for name, spec in specs.items()}
    return resolve_stacks(specs, members, config.path)


def named(name: str, specs: dict[str, TargetSpec]) -> TargetSpec:
    """Finds a target by any spelling of its name, or by a provider that only it has."""
    if known_name := meant(name, specs):
        return specs[known_name]
    spelling = usual_spelling(name)
    users = [s for s in specs.values() if s.provider and usual_spelling(s.provider) == spelling]
    if len(alone := [spec for spec in users if not spec.stack]) == 1:
        return alone[0]
    raise InputError(unknown_target(name, specs))


def _with_canonical_names(config: Config, built_in: Collection[str]) -> Config:
    """Respells the tables' target names, such as `trt`, as the targets themselves are named.

    A table that defines a target keeps its name, whatever that resembles.
    """
    known = {*built_in, *(name for name, table in config.targets.items() if table.defines_target)}
    tables: dict[str, TargetTable] = {}
    written: dict[str, str] = {}
    for name, table in config.targets.items():
        canonical = meant(name, known) or name
        if written.setdefault(canonical, name) != name:
            raise InputError(
                f"{config.path}: targets.{written[canonical]} and targets.{name} are one target; "
                "join their tables"
            )
        lists = {"stack": table.stack, "wraps": table.wraps}
        update = {key: [meant(n, known) or n for n in each] for key, each in lists.items() if each}
        tables[canonical] = table.model_copy(update=update)
    return replace(config, targets=tables)


def _built_in() -> dict[str, TargetSpec]:
    specs: list[TargetSpec] = []
    for provider in BUILT_IN:
        # A plugin's target must not fall back on a built-in provider that has a target of its own.
        name = None if provider.name in [spec.provider for spec in specs] else provider.name
        spec = TargetSpec(provider.target_name, name, package=provider.package)
        specs.append(spec)
        if provider.takes_profiles:
            specs.append(replace(spec, name=f"{spec.name}-profiles", explicit_profiles=True))
    return {spec.name: spec for spec in specs}


def _installed_plugins(taken: dict[str, TargetSpec]) -> dict[str, TargetSpec]:
    """Makes a target of each installed `onnxruntime_ep_*` package that no built-in one uses."""
    claimed = {spec.package for spec in taken.values()}
    packages = {m.name for m in pkgutil.iter_modules() if m.name.startswith(_PLUGIN_PREFIX)}
    specs = {}
    for package in sorted(packages - claimed):
        name = package.removeprefix(_PLUGIN_PREFIX).replace("_", "-")
        if name in taken:
            name += "-plugin"
        specs[name] = TargetSpec(name, package=package)
    return specs


def _configure(spec: TargetSpec, config: Config) -> TargetSpec:
    """Applies the target's table to its spec, if the configuration has one."""
    table = config.targets.get(spec.name)
    if table is None:
        return spec
    if table.library or table.package or table.provider:
        # A known plugin is recognised once it is loaded, so it needs no name beforehand.
        provider = table.provider or (None if spec.package else spec.provider)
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
        static_shapes=spec.static_shapes if table.static_shapes is None else table.static_shapes,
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


def _check_spec(spec: TargetSpec, specs: dict[str, TargetSpec], path: Path | None) -> None:
    """Refuses keys that don't suit the target's provider, or that name no other target."""
    provider, where = provider_for(spec), f"{path}: targets.{spec.name}"
    # The twin of a built-in target that was pointed at a plugin just fails to open.
    if spec.configured and spec.dry and not provider.dry_family:
        raise InputError(f"{where}: there is no dry driver for its provider")
    if spec.device and not (spec.library or spec.package):
        problem = "`device` is for plugins; use the provider's own option, such as device_id"
        raise InputError(f"{where}: {problem}")
    if spec.configured and spec.explicit_profiles and not provider.takes_profiles:
        raise InputError(f"{where}: only TensorRT takes explicit profiles")
    for name in spec.wraps:
        if name == spec.name:
            raise InputError(f"{where}.wraps: it can't wrap itself")
        if name not in specs:
            raise InputError(f"{where}.wraps: {unknown_target(name, specs.keys() - {spec.name})}")
