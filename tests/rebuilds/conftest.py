import copy
from dataclasses import replace

import pytest

from epcheck.api.outcomes import Notes
from epcheck.api.shapes_asked import ShapesAsked
from epcheck.api.target import Target
from support import HEADER, open_bench, verdict_of


class Bench:
    """A workbench, used as the plugin uses it."""

    def __init__(self, inner):
        self.inner = inner

    def with_log(self, folder, text):
        (folder / "log.csv").write_text(text)
        return self.asking(shape_log=folder / "log.csv")

    def asking(self, **settings):
        """One with other settings, but the same workers."""
        inner = copy.copy(self.inner)
        inner.settings = replace(inner.settings, **settings)
        inner.shapes = ShapesAsked(inner.settings)
        return Bench(inner)

    def model(self, source):
        text = isinstance(source, str) and "=>" in source
        return self.inner.model(HEADER + source if text else source, self.inner.scratch)

    def target(self, name, notes=None):
        if name not in self.inner.roster.infos:
            self.inner.roster.probe([name])
        return Target(name, self.inner, notes or Notes())

    def verdict(self, name, model, *feeds, **dims):
        notes = Notes()
        return verdict_of(notes, self.target(name, notes).check_rebuilds, model, *feeds, **dims)


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    """One with no settings, whose workers the tests share."""
    inner = open_bench(tmp_path_factory.mktemp("bench"))
    yield Bench(inner)
    inner.close()


@pytest.fixture
def bench_with(tmp_path):
    benches = []

    def make(config="", **options):
        flags = {name.replace("_", "-"): value for name, value in options.items()}
        benches.append(open_bench(tmp_path, config, **flags))
        return Bench(benches[-1])

    yield make
    for bench in benches:
        bench.close()
