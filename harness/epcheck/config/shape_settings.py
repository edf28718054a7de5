"""The shape logs and profiles that flags and `[cases]` tables give to a model."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.inputs import logged_shapes, profile_fit
from epcheck.inputs.logged_shapes import LoggedShapes
from epcheck.inputs.shape_log import ShapeLog, read_log
from epcheck.loading.discover import Case
from epcheck.model.profile_syntax import Profiles, of_options
from epcheck.model.types import Model


class ShapeSettings:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._own_cases = {case.id for case in settings.cases if not case.shipped}
        self._logs: dict[Path, ShapeLog] = {}
        self._logged_shapes: dict[tuple[Path, object], LoggedShapes | None] = {}

    def check(self, read: Callable[[Case], Model | None]) -> None:
        """Refuses now what would otherwise be refused after other targets' builds, or never."""
        settings, last = self._settings, None
        log_used, flags_used = not settings.shape_log, not settings.profiles
        for case in settings.cases:
            tables = settings.tables_for(case.id)
            asked = settings.profiles or settings.shape_log or self._raw_profiles
            if not (asked or any(table.profiles or table.shape_log for table in tables)):
                continue
            if model := read(case):
                last = self.with_profiles(model)
                self.logged_shapes_for(model)
                log_used |= self.logged_by_flag(model) is not None
                flags_used |= self.flags_for(model) is not None
                for given in self._raw_profiles:
                    profile_fit.check(given, model)
        if last and settings.shape_log and not log_used:
            raise InputError(f"--shape-log: {_no_column(settings.shape_log, last)}")
        if last and settings.profiles and not flags_used:
            names = ", ".join(map(repr, settings.profiles.ranges))
            raise InputError(f"{settings.profiles.origin}: no model has an input {names}")

    @functools.cached_property
    def _raw_profiles(self) -> list[Profiles]:
        """Those in the targets' options. Among several models, each is refused on its own."""
        settings = self._settings
        specs = [settings.specs[name] for name in settings.targets or settings.specs]
        given = [
            of_options(spec.options, f"the options of {spec.name}")
            for spec in specs
            if not (spec.explicit_profiles and settings.profiles)
        ]
        return list(filter(None, given)) if len(settings.cases) == 1 else []

    def with_profiles(self, model: Model) -> Model:
        given = self.flags_for(model)
        for table in reversed(self._settings.tables_for(model.name)):
            given = given or table.profiles
        if given is None:
            return model
        profile_fit.check(given, model)
        return replace(model, profiles=given)

    def flags_for(self, model: Model) -> Profiles | None:
        """As with `--input`, a model ignores a profile that names none of its inputs."""
        given, own = self._settings.profiles, self._own_cases
        if given is None or (own and model.name not in own):
            return None
        return given if len(own) == 1 or given.ranges.keys() & set(model.input_names) else None

    def logged_shapes_for(self, model: Model) -> LoggedShapes | None:
        """From `--shape-log`, else from a table, unless `--dim` outranks that."""
        dims = {name: s for name, s in self._settings.dims.items() if name in model.dims}
        if found := self.logged_by_flag(model):
            for name, sizes in dims.items():
                if name in found.names or len(set(sizes)) > 1:
                    raise InputError(
                        f"--dim {name}: beside --shape-log it can only give one size, "
                        "to a dimension that the log lacks"
                    )
            return replace(found, resting={name: sizes[0] for name, sizes in dims.items()})
        tables = [table for table in self._settings.tables_for(model.name) if table.shape_log]
        if dims or not tables or (path := tables[-1].shape_log) is None:
            return None
        if not (found := self._read(path, model)):
            raise InputError(f"{tables[-1].origin}.shape_log: {_no_column(path, model)}")
        return found

    def logged_by_flag(self, model: Model) -> LoggedShapes | None:
        path = self._settings.shape_log
        return self._read(path, model) if path else None

    def _read(self, path: Path, model: Model) -> LoggedShapes | None:
        if path not in self._logs:
            self._logs[path] = read_log(path)
        if (key := (path, model.digest)) not in self._logged_shapes:
            self._logged_shapes = {key: logged_shapes.of_log(self._logs[path], model)}
        return self._logged_shapes[key]


def _no_column(path: Path, model: Model) -> str:
    names = ", ".join([*model.dims, *(spec.name for spec in model.inputs)])
    return (
        f"{path}: no column or key is a dimension or an input of {model.name}, which has: {names}"
    )
