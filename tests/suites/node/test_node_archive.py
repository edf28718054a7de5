"""The cached archive of ONNX's node tests is complete, and survives damage and concurrent runs."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from epcheck.errors import InputError
from epcheck.loading.load import load
from epcheck.model.operators import operators
from epcheck.suites import suite_case, suite_cases
from epcheck.suites.node import archive
from epcheck.worker import wire

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cases():
    return {case.id: case for case in suite_cases("onnx", {})}


@pytest.fixture(scope="module")
def content(cases):
    return archive._read(archive._archive_path())


@pytest.fixture
def generations(content, tmp_path, monkeypatch):
    """Empties the cache and stubs the generator. The list gets an item for each generation."""
    calls = []
    monkeypatch.setenv("EPCHECK_CACHE_DIR", str(tmp_path / "cache"))

    def generate():
        calls.append(1)
        return content

    monkeypatch.setattr(archive, "_generate", generate)
    return calls


def test_every_case_loads_with_the_types_that_onnx_infers(cases, tmp_path):
    assert len(cases) >= 1615
    for case in cases.values():
        model = load(case, tmp_path)
        (step,) = model.stored
        assert list(step.feeds) == [spec.name for spec in model.inputs]
        assert list(step.expected) == [spec.name for spec in model.outputs]
        if len(model.operators) > 1 and "attention" not in case.id:  # those are long, and alike
            inferred = onnx.shape_inference.infer_shapes(onnx.load(model.path))
            assert model.operators == operators(inferred), case.id


def test_no_case_holds_memory_that_was_never_written(cases, tmp_path):
    (step,) = load(cases["onnx/test_groupedmatmul_transB_empty_2_0"], tmp_path).stored
    assert step.feeds["input"].size
    assert not np.any(step.feeds["input"])


def test_concurrent_runs_generate_once(generations):
    with ThreadPoolExecutor(4) as pool:
        names = [item.names for item in pool.map(lambda _: archive.open_archive(), range(4))]
    assert len(generations) == 1
    assert all(item == names[0] for item in names)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:9999], lambda b: b[:-9] + b"?" * 9])
def test_a_damaged_cache_is_made_again(generations, damage):
    archive.open_archive()
    path = archive._archive_path()
    intact = path.read_bytes()
    path.write_bytes(damage(intact))
    archive.open_archive()
    assert (len(generations), path.read_bytes() == intact) == (2, True)


def test_models_go_with_their_archive(generations, monkeypatch):
    folder = archive._archive_path().parent
    monkeypatch.setattr(archive, "_ARCHIVES_KEPT", 2)
    for key in "abc":
        monkeypatch.setattr(archive, "_archive_path", lambda key=key: folder / f"onnx-{key}")
        archive.open_archive().model_folder.mkdir()
    assert sorted(path.name for path in folder.glob("models*")) == ["models-b", "models-c"]


def test_a_cache_that_cannot_be_written_is_no_error(generations, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert "test_abs" in archive.open_archive().names


@pytest.mark.parametrize("library", ["onnx", "numpy", "ml_dtypes"])
def test_another_version_has_its_own_data(library, monkeypatch):
    before, version = archive._archive_path(), archive._version
    monkeypatch.setattr(archive, "_version", lambda name: "9" if name == library else version(name))
    assert archive._archive_path() != before


def test_far_fewer_cases_are_refused_and_not_cached(generations, content, monkeypatch):
    few = dict(list(wire.receive(io.BytesIO(content)).items())[:700])
    monkeypatch.setattr(archive, "_generate", lambda: b"".join(wire.encode(few)))
    with pytest.raises(InputError, match=r"found 700 node tests in onnx .* where about \d+"):
        archive.open_archive()
    assert not archive._archive_path().exists()


def test_a_generator_that_fails_is_quoted(tmp_path, monkeypatch):
    (tmp_path / "onnx.py").write_text("raise ImportError('a broken install')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(InputError, match="can't be generated: ImportError: a broken install"):
        archive._generate()


def test_a_misspelt_id_gets_a_suggestion(cases):
    assert suite_case("models/test_abs") is None
    with pytest.raises(InputError, match="onnx/test_softmax_example"):
        suite_case("onnx/test_softmax_exampel")
