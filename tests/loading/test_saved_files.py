"""Files as people save them read as the clean file does, or are refused with the cause."""

import os
import random
import unicodedata

import pytest

from epcheck.baselines import file as baseline
from epcheck.baselines.text import BaselineText
from epcheck.config.file import load_config
from epcheck.errors import InputError
from epcheck.inputs.shape_log import read_log
from epcheck.loading.text import compile_text, decode_model_text
from epcheck.textfiles import TOML_BYTES, read_toml
from support import MLP

CONFIG = '[targets.acme]\nlibrary = "é.so"\nprecision = "fp16"\n\n[cases."café"]\nmax_memcpy = 2\n'
BASELINE = '''# Prüfung
format = 1

# about the entry
[[known]]
case = [
  "café",  # beside
  "b",
]
check = "parity"
kind = "mismatch"
reason = """two
lines é"""
'''


def ways_of_saving(text):
    rng = random.Random(0)
    for encoding in "utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32":
        for ends in ["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]:
            saved = "".join(line + rng.choice(ends) for line in text.splitlines())
            yield rng.choice([saved, saved.rstrip(), saved + "\n  \n"]).encode(encoding)


def test_configuration_and_model_read_alike(tmp_path):
    path = tmp_path / "epcheck.toml"
    path.write_bytes(CONFIG.encode())
    clean = load_config(None, tmp_path)
    typed = CONFIG.replace("fp16", " FP16").replace("café", unicodedata.normalize("NFD", "café"))
    for content in ways_of_saving(typed):
        path.write_bytes(content)
        assert load_config(None, tmp_path) == clean
    path.write_bytes(CONFIG.replace("\n", "\r\r\n").encode())  # line ends converted twice
    assert load_config(None, tmp_path) == clean
    model = "# é\n" + MLP.read_text()
    assert {decode_model_text(content).rstrip() for content in ways_of_saving(model)} == {
        model.rstrip()
    }


def test_updating_a_baseline_loses_nothing(tmp_path):
    path = tmp_path / "known.toml"
    typed = unicodedata.normalize("NFD", BASELINE).replace("parity", "Parity")
    for content in ways_of_saving(typed.replace("mismatch", "MISMATCH")):
        path.write_bytes(content)
        (before,), text = baseline.read(path).known, BaselineText(path)
        text.named("known")[0].set("case", [*before.case, "new"])
        assert text.write()
        (after,) = baseline.read(path).known
        assert (after.case, after.check, after.kind) == (
            ["café", "b", "new"],
            ["parity"],
            ["mismatch"],
        )
        assert after.reason == before.reason == unicodedata.normalize("NFD", "two\nlines é")
        written = unicodedata.normalize("NFC", path.read_bytes().decode())
        assert all(f"# {words}" in written for words in ("Prüfung", "about the entry", "beside"))
        assert ("\r\n" in written) == (b"\r" in content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("```toml\na = 1\n```", "code fence"),
        ("a = 1\nb =\xa01", "no-break"),
        ("a = \u201cx\u201d", "curly quotes"),
        ('python = "C:\\Users\\me"', "backslash"),
        ("; note", "begins with #"),
        ("a = 1;", "semicolon"),
        ("a = [1; 2]", "commas"),
        ("dry = True", "small letters"),
        ("rtol = 0,01", "with a point"),
        ("[cases.café]", "in quotes"),
        ("python: x", "key = value"),
        ("python = venv/bin/python", "in quotes"),
        ("a = 1\nb = 'é'".encode("cp1252"), r"not UTF-8 text \(line 2\)"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a = " + "1" * 5000, "not valid TOML"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_mistake_in_toml_is_named(tmp_path, content, cause):
    path = tmp_path / "a.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=rf"a\.toml: .*{cause}"):
        read_toml(path)


def test_a_pipe_and_a_huge_file_are_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for read in read_toml, read_log:
        with pytest.raises(InputError, match="pipe: not a regular file"):
            read(tmp_path / "pipe")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(TOML_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 64 MiB"):
        read_toml(tmp_path / "huge")


@pytest.mark.parametrize(
    "text",
    [
        "[tool.EPCheck.targets.cpu]",
        "[tools.epcheck]",
        "[epcheck.cases.a]",
        "[tool.epcheck]\n[cases.a]",
    ],
)
def test_tables_that_would_be_ignored_are_refused(tmp_path, text):
    (tmp_path / "pyproject.toml").write_text(text)
    with pytest.raises(InputError, match=r"pyproject\.toml: .*\[tool\.epcheck\]"):
        load_config(None, tmp_path)


def test_the_search_ignores_letter_case_and_other_projects_faults(tmp_path):
    (tmp_path / "EPCheck.TOML").write_text("[cases.a]")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/pyproject.toml").write_text("[broken")
    assert list(load_config(None, tmp_path / "inner").cases) == ["a"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Relu(linear1)", "Relu(linear1);", "no semicolons"),
        ("hidden1 = ", "hidden1\xa0= ", "no-break"),
        ("hidden1 =", "é =", "double quotes"),
        ("float[N,32]", "FLOAT[N,32]", "small letters"),
        ("# A", "// A", "begins with #"),
    ],
)
def test_a_mistake_in_onnx_text_is_named(old, new, cause):
    with pytest.raises(InputError, match=cause):
        compile_text(MLP.read_text().replace(old, new))


def test_a_logs_heading_matches_in_any_spelling_and_a_broken_row_is_refused(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("id;CAFE\u0301\na;1\nb;4\n", encoding="utf-8")
    assert [cells["id"] for _, cells in read_log(path).rows(["café"])] == ["a", "b"]
    path.write_text('N,prompt\n1,"count\n2, 3"\n')
    with pytest.raises(InputError, match="line 2: a quoted cell goes on"):
        read_log(path).rows(["N"])
