"""The targets of a user's baseline, under the names that a run has for them."""

import difflib
from collections.abc import Collection, Iterator

from epcheck.report.baseline import File
from epcheck.target_names import meant, usual_spelling

_NEAR = 0.7


def respelt(file: File, targets: Collection[str]) -> File:
    """A name that stands for none stays, since one file may serve several configurations."""

    def own(name: str) -> str:
        return meant(name, targets) or name

    known = [e.model_copy(update={"target": list(map(own, e.target))}) for e in file.known]
    passed = [table.model_copy(update={"target": own(table.target)}) for table in file.passed]
    return file.model_copy(update={"known": known, "passed": passed})


def slips(file: File, targets: Collection[str]) -> Iterator[str]:
    """Nothing else would tell that the passes of a misspelt target aren't guarded."""
    names = (*(n for entry in file.known for n in entry.target), *(t.target for t in file.passed))
    for name in dict.fromkeys(name for name in names if name not in targets):
        for near in difflib.get_close_matches(usual_spelling(name), targets, 1, _NEAR):
            yield f"no target here is called {name!r}, so its entries are idle; is it {near!r}?"
