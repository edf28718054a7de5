"""The reference names all that the product has, and nothing that it lacks."""

import inspect
import re
from typing import get_args

import pytest
from docs.pages import ROOT, first_column, page_named
from docs.parsers import SUBCOMMANDS, flags_of

import epcheck
from docs import pages
from epcheck.baselines import file as baseline
from epcheck.checks.registry import CHECKS
from epcheck.config import file as config
from epcheck.config.case_tables import CaseTable, ToleranceTable
from epcheck.config.settings import SUITES
from epcheck.config.supports import SupportTable
from epcheck.config.targets import catalogue
from epcheck.options import OPTIONS
from epcheck.plugin.marker import Need
from epcheck.records.results import Blame, Status

RUNNING, TARGETS, API = map(page_named, ("running", "targets", "api"))


def flags_in(text):
    return set(re.findall(r"`(--[\w-]+|-[nk])", text))


def code_words(page):
    code = [*pages.spans(page), *(text for _, text in pages.fences(page, "toml"))]
    return set(re.findall(r"\w+", " ".join(code)))


def test_subcommands_and_their_flags():
    rows = pages.rows(RUNNING, "Commands")
    listed = {re.match(r"`epcheck (\w+)", row[0])[1]: flags_in(row[2]) for row in rows}
    listed["run"] = flags_in(" ".join(row[0] for row in pages.rows(RUNNING, "Options")))
    listed["validate"] = listed["run"] - {"--suite"}
    assert listed == {name: flags_of(name) for name in SUBCOMMANDS}


@pytest.mark.parametrize(("option", "values"), [("check", CHECKS), ("suite", SUITES)])
def test_the_values_of_an_option(option, values):
    (meaning,) = (text for flag, text in pages.rows(RUNNING, "Options") if f"--{option} " in flag)
    assert set(values) <= set(re.findall(r"`(\w+)`", meaning))
    assert set(values) - {"custom"} <= set(re.findall(r"\w+", OPTIONS[option]["help"]))


def test_environment_variables():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "harness").rglob("*.py"))
    read = set(re.findall(r"\bEPCHECK_\w+[A-Z]\b", source))
    assert set(first_column(RUNNING, "Environment variables")) == read


def test_target_keys():
    assert set(first_column(TARGETS, "Configuration")) == set(config.TargetTable.model_fields)


@pytest.mark.parametrize(
    ("page", "table"),
    [
        ("targets", config._File),
        ("models", CaseTable),
        ("models", ToleranceTable),
        ("baselines", SupportTable),
        ("baselines", baseline.BaselineFile),
        ("baselines", baseline.KnownEntry),
        ("baselines", baseline.PassedEntry),
    ],
)
def test_other_keys(page, table):
    assert set(table.model_fields) <= code_words(page_named(page))


def test_built_in_targets():
    assert set(first_column(TARGETS, "Targets")) - {"acme"} == set(catalogue(config.Config()))


@pytest.mark.parametrize(
    ("page", "heading", "values"),
    [
        ("verdicts", "Verdicts", Status),
        ("verdicts", "Blame", Blame),
        ("api", "The marker", Need),
    ],
)
def test_tables_of_values(page, heading, values):
    assert set(first_column(page_named(page), heading)) == set(get_args(values))


def test_the_public_names():
    methods = {name for name in dir(epcheck.Target) if not name.startswith("_")}
    assert {*epcheck.__all__, *methods} <= code_words(API)


@pytest.mark.parametrize("owner", ["Target", "Throwaway", "Cache", "Process"])
def test_signatures(owner):
    for span in first_column(API, owner):
        name = re.match(r"[\w.]+", span)[0]
        home = epcheck if name.startswith("epcheck.") else getattr(epcheck, owner)
        member = getattr(home, name.removeprefix("epcheck."))
        if keywords := set(re.findall(r"(\w+)=", span)):
            assert keywords <= inspect.signature(member).parameters.keys(), span


def test_the_files_and_classes_of_one_models_steps_exist():
    text = page_named("architecture").read_text("utf-8").partition("## One model's steps")[2]
    steps = text.partition("\n## ")[0]
    for file in re.findall(r"`([\w/]+\.py)`", steps):
        assert (ROOT / "harness/epcheck" / file).exists() or (ROOT / file).exists(), file
    classes = re.findall(r"\*\*`(\w+)`\*\* \(`([\w/.]+)`\)", steps)
    assert len(classes) == 5
    for name, file in classes:
        assert f"class {name}" in (ROOT / "harness/epcheck" / file).read_text("utf-8")


def test_the_layers():
    packages = {path.parent.name for path in (ROOT / "harness/epcheck").glob("*/__init__.py")}
    assert set(first_column(page_named("architecture"), "Layers")) == packages
