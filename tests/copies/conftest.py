import pytest

from epcheck.api.outcomes import Notes
from epcheck.api.target import Target
from support import HEADER, open_bench, provider_table


class Bench:
    def __init__(self, folder, config):
        self.folder, self.inner = folder, open_bench(folder, config)

    def target(self, name):
        if name == "webgpu":
            provider_table(name)
        if name not in self.inner.roster.infos:
            self.inner.roster.probe([name])
        notes = Notes()
        return Target(name, self.inner, notes), notes

    def model(self, source):
        bare = isinstance(source, str) and "=>" in source and not source.lstrip().startswith("<")
        return self.inner.model(HEADER + source if bare else source, self.folder)

    def explain(self, name, source, **dims):
        return self.target(name)[0].explain_copies(self.model(source), **dims)

    def check(self, name, source):
        target, notes = self.target(name)
        target.check_memcpy(self.model(source))
        return notes.conclusion()


@pytest.fixture(scope="session")
def copies_bench(tmp_path_factory):
    config = '[targets.tensorrt-dry]\noptions = { trt_op_types_to_exclude = "Neg,Hardmax,Reshape" }'
    bench = Bench(tmp_path_factory.mktemp("copies"), config)
    yield bench
    bench.inner.close()


@pytest.fixture
def bench_with(tmp_path):
    benches = []
    yield lambda config: benches.append(Bench(tmp_path, config)) or benches[-1]
    for bench in benches:
        bench.inner.close()
