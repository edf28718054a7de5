"""`epcheck doctor`: shows each target's versions and device, or why it won't open and the cure."""

import argparse
from collections.abc import Iterator

from epcheck.cli.console import open_console, show
from epcheck.config.targets import catalogue, named
from epcheck.files import blaming
from epcheck.lines import Line, Style, printable_lines
from epcheck.records.targets import TargetInfo
from epcheck.results import status
from epcheck.results.environment import library_versions
from epcheck.targets.pool import TargetPool


def main(arguments: argparse.Namespace) -> int:
    config = arguments.configuration
    specs = catalogue(config)
    asked = [named(name, specs).name for name in arguments.target or ()]
    with blaming(f"{config.path}: run.targets"):
        configured = [named(name, specs).name for name in config.run.get("targets", ())]
    target_pool = TargetPool(specs)
    try:
        target_pool.choose(asked or configured)
        if not asked:
            target_pool.probe(specs.keys() - target_pool.infos.keys())
    finally:
        target_pool.close()
    infos = target_pool.infos
    heading = _versions(library_versions())
    if config.path:
        heading += f"; configuration: {config.path}"
    lines: list[Line] = [[(heading, "")], []]
    width = max(map(len, infos)) + 2
    for name, info in infos.items():
        lines += _describe(name, info, width)
    warnings = [warning for info in infos.values() for warning in info.warnings]
    warnings += [f"{name}: {why}" for name, info in infos.items() for why in info.unknown_options]
    for warning in dict.fromkeys(warnings):
        lines += [[], [("warning: ", "yellow"), (warning, "")]]
    show(open_console(), printable_lines(lines))
    missing = any(info.required and not info.available for info in infos.values())
    return status.NOT_CHECKED if missing else status.OK


def _describe(name: str, info: TargetInfo, width: int) -> Iterator[Line]:
    """The lines about one target. `width` is that of the column of names."""
    indent = " " * (width + len("unavailable  "))
    if info.available:
        state = "ok (dry)" if info.dry else "ok"
        providers = " then ".join(info.stack.values()) or info.provider
        details = filter(None, (providers, info.precision, f"device: {info.device or 'unknown'}"))
        yield [(name.ljust(width), "bold"), (f"{state:13}", "green"), (", ".join(details), "")]
    else:
        colour: Style = "red" if info.required else "yellow"
        yield [(name.ljust(width), "bold"), ("unavailable  ", colour), (info.cause or "", "")]
        yield [(f"{indent}cure: {info.cure}", "")]
    if info.versions and info.installed:
        yield [(indent + _versions(info.versions), "")]


def _versions(versions: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in versions.items())
