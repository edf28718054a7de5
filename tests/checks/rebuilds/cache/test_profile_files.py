"""TensorRT's `.profile` files, and the command that shows them."""

import contextlib
import random

from flatbuffers import flexbuffers

from epcheck import InputError
from epcheck.cli import main
from epcheck.providers import tensorrt_cache


def encoded(groups_by_tensor):
    """The bytes of a `.profile` file with these groups of four numbers for each tensor."""
    builder = flexbuffers.Builder()
    with builder.Map():
        for name, groups in groups_by_tensor.items():
            builder.TypedVectorFromElements(name, [n for group in groups for n in group])
    return bytes(builder.Finish())


# Axis, min, max, opt. The second profile repeats an axis.
PROFILE = encoded({"ids": [(1, 8, 512, 128), (0, 1, 16, 4)], "x": [(0, 1, 8, 2), (0, 9, 99, 32)]})


def test_command_shows_each_range(tmp_path, capsys):
    (tmp_path / "a.profile").write_bytes(PROFILE)
    assert main(["cache", str(tmp_path)]) == 0
    heading, *ranges = capsys.readouterr().out.splitlines()
    assert heading.endswith("a.profile (its engine is missing)")
    assert ranges == [
        "  ids[0] from 1 to 16 (tuned for 4)",
        "  ids[1] from 8 to 512 (tuned for 128)",
        "  x[0] from 1 to 8 (tuned for 2) or from 9 to 99 (tuned for 32)",
    ]


def test_command_names_what_it_cannot_read(tmp_path, capsys):
    assert main(["cache", str(tmp_path)]) == 2
    assert "holds no .profile file" in capsys.readouterr().err
    (tmp_path / "a.profile").write_bytes(PROFILE[:20])
    (tmp_path / "b.profile").write_bytes(PROFILE)
    assert main(["cache", str(tmp_path)]) == 2
    shown = capsys.readouterr()
    assert "a.profile: damaged" in shown.err
    assert "ids[0]" in shown.out
    assert list(tensorrt_cache.read_folder(tmp_path)) == ["b"]


def test_name_need_not_be_ascii(tmp_path):
    (tmp_path / "a.profile").write_bytes(PROFILE.replace(b"ids", "入".encode()))
    assert list(tensorrt_cache.read_ranges(tmp_path / "a.profile")) == ["入", "x"]


def test_damage_gives_ranges_or_one_kind_of_error(tmp_path):
    rng, path, read = random.Random(0), tmp_path / "a.profile", 0
    for _ in range(500):
        data = bytearray(PROFILE[: rng.choice([None, rng.randrange(1, len(PROFILE))])])
        data[rng.randrange(len(data))] = rng.randrange(256)
        path.write_bytes(data)
        with contextlib.suppress(InputError):
            tensorrt_cache.describe(tensorrt_cache.read_ranges(path))
            read += 1
    assert 0 < read < 500
