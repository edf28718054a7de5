"""Where a finished run goes: its file, the reports beside it, and a history."""

import contextlib
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.debug_log import LOG
from epcheck.errors import InputError
from epcheck.lines import Line, printable
from epcheck.records.results import Results
from epcheck.report import files
from epcheck.results import out_folder, status, store

_NOT_COMPARED = "it was not compared with its history"


class Output:
    def __init__(
        self, file: Path | None, formats: Sequence[str] | None, history: Path | None = None
    ) -> None:
        """Refuses at once what could otherwise fail only after a night's work."""
        self.file, self._formats, self._history = file, files.formats(formats), history
        self._reports: list[Path] = []
        self.warnings: list[str] = []
        self._errors: list[str] = []
        """What was to be kept, and isn't."""
        self._tracebacks: list[str] = []
        self._error_log: Path | None = None
        if file:
            store.check_writable(file.parent, file.name)
            out_folder.refuse_foreign_results(file)
        if history:
            store.check_writable(history, "")

    def exit_status(self, otherwise: int) -> int:
        """Results that weren't kept and a report that raised outrank what the run found."""
        if self._tracebacks:
            return status.INTERNAL_ERROR
        return status.BAD_INPUT if self._errors else otherwise

    def save(self, run: Results) -> None:
        """The results alone, as often as a run likes."""
        if self.file:
            out_folder.refuse_foreign_results(self.file)
            store.write(run, self.file.parent, self.file.name)

    def finish(self, run: Results) -> Results:
        """The run as it is stored: with a history, that has its changes and trends."""
        if self.file:  # another run or `epcheck report` may have written some meanwhile
            with contextlib.suppress(InputError):  # saving meets the same error
                out_folder.clear_reports(self.file)
        if self._history:
            run = self._with_history(run, self._history)
        if self._try_saving(run) and self.file:
            self.write_reports(run, self.file)
        elif self.file and (kept := store.rescue(run)):
            self._errors.append(f"The results are in {kept} instead.")
        return run

    def write_reports(self, run: Results, file: Path) -> None:
        """One that fails costs no other."""
        for name in self._formats:
            try:
                self._reports.append(files.write(file, name, files.render(run, name)))
            except InputError as error:
                self.warnings.append(str(error))
            except Exception:
                LOG.debug("a report could not be written", exc_info=True)
                self._tracebacks.append(f"in the {name} report:\n{traceback.format_exc()}")
        of_results = [
            f"in {r.check} of {r.case} on {r.target}:\n{r.metrics['internal_error']}"
            for r in status.internal_errors(run)
        ]
        if self._tracebacks or of_results:
            try:
                self._error_log = files.write_error_log(file, [*self._tracebacks, *of_results])
            except InputError as error:
                self.warnings.append(str(error))

    def closing(self, lines: list[Line], here: Path) -> list[Line]:
        """A summary's lines, with where things went."""

        def short(path: Path) -> str:
            return printable(str(path.relative_to(here) if path.is_relative_to(here) else path))

        warnings: list[Line] = [
            [("warning: ", "yellow"), (printable(w), "")] for w in self.warnings
        ]
        errors: list[Line] = [[(printable(text), "red")] for text in self._errors]
        if self._error_log:
            text = f"This is a fault in epcheck itself. Please report {short(self._error_log)}"
            errors.append([(text, "red")])
        if errors:
            return [*lines, *errors]
        names = ", ".join(
            short(p) if at == 0 else printable(p.name) for at, p in enumerate(self._reports)
        )
        where: Line = [(f" Results: {short(self.file)}", "")] if self.file else []
        reports: list[Line] = [[(f"Reports: {names}", "")]] if names else []
        return [*lines[:-1], *warnings, *reports, *(last + where for last in lines[-1:])]

    def _with_history(self, run: Results, folder: Path) -> Results:
        from epcheck.results import history

        # Dated once, or it would find itself in the folder as an earlier night.
        run = history.dated(run)
        # A fault in the history must cost no result. Until it is read, the run isn't green.
        self._try_saving(replace(run, complete=False, gaps=(*run.gaps, _NOT_COMPARED)))
        run = history.review(run, folder, self.file)
        try:
            history.add(run, folder)
        except InputError as error:
            self._errors.append(str(error))
        return run

    def _try_saving(self, run: Results) -> bool:
        try:
            self.save(run)
        except InputError as error:
            if str(error) not in self._errors:
                self._errors.append(str(error))
            return False
        return True
