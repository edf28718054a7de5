import pytest

from epcheck.api.outcomes import Notes
from epcheck.api.target import Target
from support import open_bench, provider_table, release_table, verdict_of

HEADER = '<ir_version: 10, opset_import: ["": 21]> g '


class Desk:
    """One workbench for all of a module's tests, so that each worker starts once."""

    def __init__(self, folder, config="", **options):
        self.bench = open_bench(folder, config, **options)

    def target(self, name, notes=None):
        self.bench.roster.choose([name])
        return Target(name, self.bench, notes or Notes())

    def verdict(self, name, method, source, *args, **kwargs):
        notes = Notes()
        model = self.bench.model(HEADER + source if "=>" in source else source, self.bench.scratch)
        return verdict_of(notes, getattr(self.target(name, notes), method), model, *args, **kwargs)


@pytest.fixture(scope="package")
def desk(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("desk"))
    yield desk
    desk.bench.close()


@pytest.fixture
def desk_for(tmp_path):
    """A desk with one target configured: on its provider's wheel, or on another release."""
    desks = []

    def make(name, release=None, **options):
        table = release_table(name, release) if release else provider_table(name)
        desks.append(Desk(tmp_path, table, **options))
        return desks[-1]

    yield make
    for each in desks:
        each.bench.close()
