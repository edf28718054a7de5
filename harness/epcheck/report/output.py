"""Where a finished run goes: its file, the reports beside it, and a history."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from epcheck.errors import InputError
from epcheck.records.results import Results
from epcheck.report import files, store
from epcheck.report.lines import Line, printable


class Output:
    def __init__(
        self, file: Path | None, formats: Sequence[str] | None, history: Path | None = None
    ) -> None:
        """Refuses at once what could otherwise fail only after a night's work."""
        self.file, self._formats, self._history = file, files.formats(formats), history
        self._replaced = False
        self._reports: list[Path] = []
        self.warnings: list[str] = []
        self.errors: list[str] = []
        """What was to be kept, and isn't."""
        if file:
            store.check_writable(file.parent, file.name)
        if history:
            store.check_writable(history, "")

    def save(self, run: Results) -> None:
        """The results alone, as often as a run likes."""
        if self.file:
            if not self._replaced:
                files.discard(self.file)
                self._replaced = True
            store.write(run, self.file.parent, self.file.name)

    def finish(self, run: Results) -> Results:
        """The run as it is stored: with a history, that has its changes and trends."""
        self._replaced = False  # another run or `epcheck report` may have written some meanwhile
        if self._history:
            self._try_saving(run)  # a history can take long, and its faults must cost no result
            run = self._with_history(run, self._history)
        if self._try_saving(run) and self.file:
            self.write_reports(run, self.file)
        elif self.file and (kept := store.rescue(run)):
            self.errors.append(f"The results are in {kept} instead.")
        return run

    def write_reports(self, run: Results, file: Path) -> None:
        self._reports, self.warnings = files.write(run, file, self._formats)

    def closing(self, lines: list[Line], here: Path) -> list[Line]:
        """A summary's lines, with where things went."""

        def short(path: Path) -> str:
            return printable(str(path.relative_to(here) if path.is_relative_to(here) else path))

        warnings: list[Line] = [
            [("warning: ", "yellow"), (printable(w), "")] for w in self.warnings
        ]
        if self.errors:
            errors: list[Line] = [[(printable(text), "red")] for text in self.errors]
            return [*lines, *errors]
        names = ", ".join(
            short(p) if at == 0 else printable(p.name) for at, p in enumerate(self._reports)
        )
        where: Line = [(f" Results: {short(self.file)}", "")] if self.file else []
        reports: list[Line] = [[(f"Reports: {names}", "")]] if names else []
        return [*lines[:-1], *warnings, *reports, *(last + where for last in lines[-1:])]

    def _with_history(self, run: Results, folder: Path) -> Results:
        from epcheck.report import history

        # Dated once, or it would find itself in the folder as an earlier night.
        run = history.dated(replace(run, changes=None, trends=None))
        try:
            history.add(run, folder)
        except InputError as error:
            self.errors.append(str(error))
        return history.review(run, folder, self.file)

    def _try_saving(self, run: Results) -> bool:
        try:
            self.save(run)
        except InputError as error:
            self.errors += [str(error)] * (str(error) not in self.errors)
            return False
        return True
