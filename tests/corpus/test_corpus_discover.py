import subprocess
import sys
from pathlib import Path

import pytest

from epcheck.corpus.discover import discover
from epcheck.errors import InputError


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


def test_parents_go_in_front_only_where_ids_clash(tmp_path):
    touch(tmp_path, "a/onnx/m.onnx", "b/onnx/m.onnx", "c/m.onnx", "c/only.onnx")
    assert ids(tmp_path) == ["a/onnx/m", "b/onnx/m", "c/m", "only"]


def test_twins_in_one_folder_keep_their_suffix(tmp_path):
    touch(tmp_path, "m.onnx", "m.onnxtxt")
    assert ids(tmp_path) == ["m.onnx", "m.onnxtxt"]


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
        "import sys, epcheck.corpus.discover, epcheck.corpus.dims;"
        "print([name for name in ('numpy', 'onnx') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
