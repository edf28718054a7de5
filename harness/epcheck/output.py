"""Stores a run: its results.json, the reports beside that file, and its night in a history."""

import contextlib
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.debug_log import LOG
from epcheck.errors import InputError
from epcheck.lines import Line, printable_lines, wrapped
from epcheck.records.results import Results
from epcheck.report import files
from epcheck.results import out_folder, status, store

_NOT_COMPARED = "it was not compared with its history"


class Output:
    """Writes a run's files, and collects what went wrong while writing them."""

    def __init__(
        self, file: Path | None, formats: Sequence[str] | None, history: Path | None = None
    ) -> None:
        """Refuses an unwritable place at once, so that it can't fail after a night's work."""
        self.file, self._formats, self._history = file, files.formats(formats), history
        self._reports: list[Path] = []
        self.warnings: list[str] = []
        self._errors: list[str] = []
        """Why the results or the history could not be stored."""
        self._tracebacks: list[str] = []
        self._error_log: Path | None = None
        if file:
            store.check_writable(file.parent, file.name)
            out_folder.refuse_foreign_results(file)
        if history:
            store.check_writable(history, "")

    def exit_status(self, otherwise: int) -> int:
        """The command's exit status. A failure to store or to render outranks `otherwise`."""
        if self._tracebacks:
            return status.INTERNAL_ERROR
        return status.BAD_INPUT if self._errors else otherwise

    def save(self, run: Results) -> None:
        """Writes only the results file. A run may call this many times as it goes."""
        if self.file:
            out_folder.refuse_foreign_results(self.file)
            store.write(run, self.file.parent, self.file.name)

    def finish(self, run: Results) -> Results:
        """Stores a finished run, and returns it with the history's changes and trends, if any."""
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
        """Writes the reports and any error log. A report that fails doesn't stop the others."""
        for name in self._formats:
            try:
                self._reports.append(files.write(file, name, files.render(run, name)))
            except InputError as error:
                self.warnings.append(str(error))
            except Exception:
                LOG.debug("a report could not be written", exc_info=True)
                self._tracebacks.append(f"in the {name} report:\n{traceback.format_exc()}")
        test_tracebacks = [
            f"in {r.check} of {r.case} on {r.target}:\n{r.metrics['internal_error']}"
            for r in status.internal_errors(run)
        ]
        if self._tracebacks or test_tracebacks:
            try:
                self._error_log = files.write_error_log(file, [*self._tracebacks, *test_tracebacks])
            except InputError as error:
                self.warnings.append(str(error))

    def closing(self, lines: list[Line], here: Path) -> list[Line]:
        """Adds to a summary where the files went, relative to `here`, or why they didn't."""

        def short(path: Path) -> str:
            return str(path.relative_to(here) if path.is_relative_to(here) else path)

        errors = list(self._errors)
        if self._error_log:
            errors.append(
                f"This is a fault in epcheck itself. Please report {short(self._error_log)}"
            )
        if errors:
            return lines + printable_lines([(text, "red")] for text in errors)
        added: list[Line] = [[("warning: ", "yellow"), (text, "")] for text in self.warnings]
        if self._reports:
            names = [short(self._reports[0]), *(path.name for path in self._reports[1:])]
            added.append([(f"Reports: {', '.join(names)}", "")])
        if self.file:
            added.append([(f"Results: {short(self.file)}", "")])
        verdict = wrapped(lines[-1]) if lines else []
        return lines[:-1] + printable_lines(added + verdict)

    def _with_history(self, run: Results, folder: Path) -> Results:
        """Compares the run with the history in `folder`, then adds the run to it."""
        from epcheck.results import history

        # The run is dated once, or it would find itself in the folder as an earlier night.
        run = history.dated(run)
        # Saved first, so a fault in the history costs no result, but not as green until compared.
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
