"""Every page's links lead somewhere, and the product accepts every command and file in it."""

import configparser
import json
import re
import tomllib

import jsonschema
import pytest
from docs.pages import PAGES, ROOT
from docs.parsers import PARSER, SUBCOMMANDS, flags_of

from docs import pages
from epcheck.baselines import file as baseline
from epcheck.config.file import load_config
from epcheck.config.settings import SUITES, read_settings
from epcheck.loading.load import load_text
from epcheck.options import OPTIONS
from epcheck.suites import edge
from support import Epcheck

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# These name files of the reader's, or are slow to expand.
NOT_READ = {"path", "suite", "config", "baseline", "shape-log", "input", "edge-seed", "edge-time"}
NOT_READ |= {"random-seed", "random-time"}
NOT_READ |= {"free-threaded-python"}
OUTSIDE_FLAGS = {"--dist", "--benchmark-compare-fail", "--rounds", "--tb", "--help"}


@each_page
def test_links_resolve(page):
    for link in pages.links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in pages.anchors(target), link


def test_the_readme_lists_every_page():
    listed = {ROOT / link.partition("#")[0] for link in pages.links(PAGES[0])}
    assert set(PAGES[1:]) <= listed


def test_the_source_points_at_pages_that_exist():
    folders = ROOT / "harness", ROOT / "cases", ROOT / "benchmarks", ROOT / "reports/baselines"
    for path in (p for f in folders for p in f.rglob("*") if p.suffix in (".py", ".toml", ".js")):
        for name, anchor in re.findall(r"See docs/([\w-]+)\.md#?([\w-]*)", path.read_text("utf-8")):
            assert pages.page_named(name).exists(), path
            assert not anchor or anchor in pages.anchors(pages.page_named(name)), path


@each_page
def test_the_projects_files_that_are_named_exist(page):
    for span in pages.spans(page):
        if re.fullmatch(r"(benchmarks|cases|harness|tests|tools|\.ci|\.github)/[\w./-]*", span):
            assert (ROOT / span).exists(), span


@each_page
def test_every_block_says_what_it_is(page):
    """So that no command or example escapes these tests."""
    checked = {"sh", "console", "python", "toml", "json", "onnxtxt"}
    assert {language for language, _ in pages.fences(page)} <= checked | {"text", "yaml"}


@each_page
def test_commands_parse(page, tmp_path):
    plugins = "".join(
        f'[targets.{name}]\nlibrary = "lib{name}.so"\n' for name in ("acme", "qnn", "patched")
    )
    (tmp_path / "epcheck.toml").write_text(plugins)
    for command in pages.commands(page):
        match command.words:
            case "epcheck", *words:
                _check_epcheck(words, tmp_path)
            case "pytest", *words:
                named = {w.partition("=")[0][5:] for w in words if w.startswith("--ep-")}
                assert named <= {"path", *OPTIONS}, command.line
            case ("tox", *words) | ("python3", "run_tox.py", *words):
                _check_tox(words)
            case "python" | "python3", script, *_ if script.endswith(".py"):
                assert (ROOT / script).exists(), command.line


def _check_epcheck(words, folder):
    parsed = vars(PARSER.parse_args(words))
    if parsed["command"] == "run":
        given = {key.replace("_", "-"): value for key, value in parsed.items()}
        assert set(given["suite"] or ()) <= {*SUITES, "vendor"}
        read_settings({k: v for k, v in given.items() if v and k not in NOT_READ}, folder)


def _check_tox(words):
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    names = (section.removeprefix("testenv:") for section in tox if "testenv:" in section)
    pattern = "|".join(name.translate(str.maketrans("{,}", "(|)")) for name in names)
    if "-e" in words:
        assert re.fullmatch(pattern, words[words.index("-e") + 1]), words


@each_page
def test_flags_and_subcommands_in_the_text_exist(page):
    every = {flag for name in SUBCOMMANDS for flag in flags_of(name)}
    every |= {f"--ep-{name}" for name in ("", "path", *OPTIONS)} | OUTSIDE_FLAGS
    for span in pages.spans(page):
        flags = set(re.findall(r"(?<!\S)--[a-z][\w-]*", span))
        if span.startswith("--"):
            assert flags <= every, span
        elif (named := re.match(r"epcheck ([a-z]+)", span)) and not span.endswith(":"):
            assert named[1] in SUBCOMMANDS, span
            assert flags <= flags_of(named[1]), span


@each_page
def test_files_load(page, tmp_path):
    for _, text in pages.fences(page, "toml"):
        path = tmp_path / "example.toml"
        path.write_text(text, encoding="utf-8")
        if tomllib.loads(text).keys() & {"known", "passed"}:
            baseline.read(path)
        else:
            load_config(path, tmp_path)
    for _, text in pages.fences(page, "onnxtxt"):
        load_text(text, tmp_path)


def test_the_results_example_fits_the_schema(tmp_path):
    schema = json.loads(Epcheck(tmp_path)("schema").output)
    (_, example), *_ = pages.fences(pages.page_named("results"), "json")
    jsonschema.validate(json.loads(example), schema)


def test_the_defects_cases_exist():
    rows = pages.rows(pages.page_named("defects"), "Found by the edge suite")
    assert {case.strip("`") for _, _, case in rows} <= {plan.name for plan in edge.plans(0)}


def test_the_defects_selectors_name_a_shipped_case():
    names = " ".join(path.stem for path in (ROOT / "models").rglob("*.onnxtxt"))
    names += " ".join(p.stem + p.read_text("utf-8") for p in (ROOT / "cases").glob("*.py"))
    for _, _, selector in pages.rows(pages.page_named("defects"), "Found by the core suite"):
        assert selector.strip("`") in names


def test_shown_output_is_compared():
    output = "a  b 1\nc d\n"
    assert pages.unseen(["a b ...", "...", "c d"], output) == []
    assert pages.unseen(["a b 2"], output) == ["a b 2"]
    assert pages.unseen(["c d", "a b 1"], output) == ["a b 1"]
