"""Finding the models under a path, and giving them ids."""

import subprocess
import sys
from pathlib import Path

import pytest

from epcheck.config.case_ids import project_folder, with_ids
from epcheck.errors import InputError
from epcheck.loading.discover import discover


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def ids(*paths):
    return [case.id for case in discover(paths)]


def test_folders_are_searched_at_any_depth_in_name_order(tmp_path):
    touch(tmp_path, "b.onnx", "a/deep/er/z.onnxtxt", "c.ONNX", "notes.txt", ".venv/x.onnx")
    assert ids(tmp_path) == ["z", "b", "c"]


def test_a_test_folder_is_one_case_whatever_else_it_holds(tmp_path, monkeypatch):
    touch(tmp_path / "v1.2", "model.onnx", "model.onnxtxt", "test_data_set_0/x", "sub/m.onnx")
    assert ids(tmp_path) == ["v1.2"]
    monkeypatch.chdir(tmp_path / "v1.2")
    assert ids(Path()) == ids(Path("sub/..")) == ["v1.2"]


def test_a_runs_id_is_the_path_from_the_project_whatever_else_runs(tmp_path):
    names = "a/onnx/m.onnx", "b/onnx/m.onnx", "m.onnx", "mlp.onnx", "t/m.onnx", "t/m.onnxtxt"
    touch(tmp_path, "pyproject.toml", *names)

    def of_a_run(path, current):
        return [case.id for case in with_ids(discover([path]), project_folder(current))]

    expected = ["a/onnx/m", "b/onnx/m", "m", "./mlp", "t/m.onnx", "t/m.onnxtxt"]
    assert of_a_run(tmp_path, tmp_path) == expected
    assert [of_a_run(tmp_path / name, tmp_path / "a")[0] for name in names] == expected
    touch(tmp_path, "b/epcheck.toml")
    assert of_a_run(tmp_path / "m.onnx", tmp_path / "b")[0].endswith(f"/{tmp_path.name}/m")


def test_one_file_is_one_case_by_any_route(tmp_path):
    touch(tmp_path, "a/m.onnx")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "a/self").symlink_to(tmp_path / "a/self")
    (tmp_path / "z.onnx").symlink_to(tmp_path / "a/m.onnx")
    assert ids(tmp_path / "a/m.onnx", tmp_path, tmp_path / "a/../a") == ["m"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone.onnx", "no such file"), ("m.pt", "expected an .onnx"), ("data", "no .onnx")],
)
def test_a_bad_path_is_named(tmp_path, name, cause):
    touch(tmp_path, "m.pt", "data/notes.txt")
    with pytest.raises(InputError, match=f"{name}: {cause}"):
        discover([tmp_path / name])


def test_collection_imports_nothing_heavy():
    code = (
        "import sys, epcheck.loading.discover, epcheck.model.dims;"
        "print([name for name in ('numpy', 'onnx') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
