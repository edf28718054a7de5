"""Decides which shape log and which TensorRT profiles apply to a model.

Both come from flags, or from the `[cases]` tables of the configuration. A flag outranks a table.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from epcheck.config.settings import Settings
from epcheck.errors import InputError
from epcheck.inputs import profile_fit
from epcheck.inputs.logged_shapes import LoggedShapes, logged_shapes_of
from epcheck.inputs.shape_log import ShapeLog, read_log
from epcheck.loading.discover import Case, models_under
from epcheck.model.profile_syntax import Profiles, of_options
from epcheck.model.types import Model
from epcheck.textfiles import unknown_name


class ShapeSettings:
    """Looks up each model's shape log and profiles, and reads each log only once."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._user_cases = {case.id for case in settings.cases if not case.shipped}
        self._logs: dict[Path, ShapeLog] = {}
        self._logged_shapes: dict[tuple[Path, object], LoggedShapes | None] = {}

    def check(self, load: Callable[[Case], Model | None]) -> None:
        """Refuses a log or profile that doesn't fit its model, or a flag that no model uses.

        Without this, the error would come only after other targets' slow builds, or never.
        """
        self._check_dims_of_run(load)
        settings, last = self._settings, None
        log_used = profiles_used = False
        for case in settings.cases:
            tables = settings.tables_for(case.id)
            for_any_model = settings.profiles or settings.shape_log or self._option_profiles
            if not (for_any_model or any(table.profiles or table.shape_log for table in tables)):
                continue
            if model := load(case):
                last = self.with_profiles(model)
                self.logged_shapes_for(model)
                log_used |= self.logged_by_flag(model) is not None
                profiles_used |= self.flags_for(model) is not None
                for profiles in self._option_profiles:
                    profile_fit.check(profiles, model)
        if last and settings.shape_log and not log_used:
            raise InputError(f"--shape-log: {_no_column_message(settings.shape_log, last)}")
        if last and settings.profiles and not profiles_used:
            names = ", ".join(map(repr, settings.profiles.ranges))
            raise InputError(f"{settings.profiles.origin}: no model has an input {names}")

    def _check_dims_of_run(self, load: Callable[[Case], Model | None]) -> None:
        """Refuses a name in `run.dims` that no model has, if the run has all of `run.paths`."""
        config, cases = self._settings.config, self._settings.cases
        unknown, known = set(config.run.get("dims", ())), set[str]()
        if not unknown or "paths" not in config.run:
            return
        paths = {path for name in config.run["paths"] for path in models_under(config.locate(name))}
        if {path.resolve() for path in paths} - {c.path.resolve() for c in cases if not c.shipped}:
            return
        for case in cases:
            if unknown and not case.shipped and config.covers(case.path):
                if (model := load(case)) is None:
                    return  # that model may have the dimension, and is reported anyway
                known.update(model.dims)
                unknown -= known
        if unknown and paths:
            problem = unknown_name("dimension", min(unknown), sorted(known))
            raise InputError(f"{config.path}: run.dims: {problem}")

    @functools.cached_property
    def _option_profiles(self) -> list[Profiles]:
        """The profiles in the targets' provider options, if the run has only one model.

        With several models, a profile that doesn't fit is refused later, for that model alone.
        """
        settings = self._settings
        specs = [settings.specs[name] for name in settings.targets or settings.specs]
        if settings.profiles:  # the flags outrank the options of a target with explicit profiles
            specs = [spec for spec in specs if not spec.explicit_profiles]
        given = [of_options(spec.options, f"the options of {spec.name}") for spec in specs]
        return [each for each in given if each] if len(settings.cases) == 1 else []

    def with_profiles(self, model: Model) -> Model:
        """Returns the model with the flags' profiles, else with the last matching table's."""
        given = self.flags_for(model)
        for table in reversed(self._settings.tables_for(model.name)):
            given = given or table.profiles
        if given is None:
            return model
        profile_fit.check(given, model)
        return replace(model, profiles=given)

    def flags_for(self, model: Model) -> Profiles | None:
        """The profiles from the flags, if they apply to this model.

        If the user has models, they apply only to those. Among several, as with `--input`, a model
        ignores profiles that name none of its inputs.
        """
        given, user_cases = self._settings.profiles, self._user_cases
        if given is None or (user_cases and model.name not in user_cases):
            return None
        names_an_input = given.ranges.keys() & set(model.input_names)
        return given if len(user_cases) == 1 or names_an_input else None

    def logged_shapes_for(self, model: Model) -> LoggedShapes | None:
        """The model's shape log: `--shape-log`'s, else a table's unless `--dim` outranks that."""
        dims = {name: s for name, s in self._settings.dims.items() if name in model.dims}
        if logged := self.logged_by_flag(model):
            for name, sizes in dims.items():
                if name in logged.names or len(set(sizes)) > 1:
                    raise InputError(
                        f"--dim {name}: beside --shape-log it can only give one size, "
                        "to a dimension that the log lacks"
                    )
            return replace(logged, constant_dims={name: sizes[0] for name, sizes in dims.items()})
        tables = [table for table in self._settings.tables_for(model.name) if table.shape_log]
        if dims or not tables or (path := tables[-1].shape_log) is None:
            return None
        if not (logged := self._read_for(path, model)):
            raise InputError(f"{tables[-1].origin}.shape_log: {_no_column_message(path, model)}")
        return logged

    def logged_by_flag(self, model: Model) -> LoggedShapes | None:
        """The log that `--shape-log` gives, if it has a column for this model."""
        path = self._settings.shape_log
        return self._read_for(path, model) if path else None

    def _read_for(self, path: Path, model: Model) -> LoggedShapes | None:
        """Reads a log for a model. Only the latest result is kept, as cases run one by one."""
        if path not in self._logs:
            self._logs[path] = read_log(path)
        if (key := (path, model.digest)) not in self._logged_shapes:
            self._logged_shapes = {key: logged_shapes_of(self._logs[path], model)}
        return self._logged_shapes[key]


def _no_column_message(path: Path, model: Model) -> str:
    names = ", ".join([*model.dims, *(spec.name for spec in model.inputs)])
    return (
        f"{path}: no column or key is a dimension or an input of {model.name}, which has: {names}"
    )
