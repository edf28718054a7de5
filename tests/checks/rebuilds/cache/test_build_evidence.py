"""Each provider's evidence of its builds: what it counts, and how its loss shows."""

import json
import re
from dataclasses import replace

import pytest

from epcheck import InputError, providers
from epcheck.checks.rebuilds import build_counts
from epcheck.processes.worker import Worker
from epcheck.records.observations import Build, CallRecord, SessionRecord, SuspectedBuild
from support import (
    BATCHES,
    HEADER,
    NEGATE,
    needs_dry,
    open_run_context,
    provider_table,
    release_table,
)

pytestmark = pytest.mark.slow

SMALL = HEADER + NEGATE


def per_shape_openvino():
    """The configuration of an OpenVINO release that compiles again for each shape."""
    table = release_table("openvino", "old_openvino")
    return table + "options = { disable_dynamic_shapes = true }\n"


def reword(patch, lines, spared):
    """Rewords the log lines that match `lines`, in all but the first `spared` requests with one."""
    take, requests = Worker._remember_log, []

    def take_reworded(worker, raw):
        log = take(worker, raw)
        if re.search(lines, log):
            requests.append(log)
        return log if len(requests) <= spared else re.sub(lines, "Something new", log)

    patch.setattr(Worker, "_remember_log", take_reworded)


@pytest.mark.parametrize(
    ("name", "config", "changes"),
    [
        pytest.param("tensorrt-dry", str, ["TensorRT engine build for"], marks=needs_dry),
        pytest.param(
            "migraphx-dry",
            lambda: provider_table("migraphx"),
            ["Model Compile", "Compile: Complete"],
            marks=needs_dry,
        ),
        ("openvino", per_shape_openvino, ["Loaded model|Creating dynamic backend"]),
        ("webgpu", lambda: provider_table("webgpu"), ["Starting program"]),
    ],
)
def test_lost_lines_are_never_a_smaller_count(open_target, name, config, changes):
    opened = open_target(name, config())
    assert opened.rebuilds(SMALL, N=[2, 4, 8]).status == "pass"
    for lines in changes:
        for spared in 0, 1:
            with pytest.MonkeyPatch.context() as patch:
                reword(patch, lines, spared)
                verdict = opened.rebuilds(SMALL, N=[2, 4, 8])
            assert (verdict.status, verdict.metrics["builds"]) == ("inconclusive", None)
            assert verdict.message.startswith("lost evidence")


def test_silent_run_that_its_repeat_shows_to_be_a_stall():
    built = CallRecord(1.0, (Build(None, 1.0),))

    def lost(repeat_seconds):
        silent = CallRecord(0.9, (), suspected_build=SuspectedBuild(0.9, repeat_seconds))
        return build_counts.why_log_is_incomplete(
            SessionRecord("X", False, replace(built, builds=()), (built, silent))
        )

    assert lost(0.01).startswith("lost evidence: in run 1")
    assert lost(0.8) is None, "the model is just slow at that shape"


def test_openvino_1_22_rebuilds_for_real(open_target):
    verdict = open_target("openvino", per_shape_openvino()).rebuilds("convnet", N=BATCHES)
    builds, seconds = verdict.metrics["builds"], verdict.metrics["build_seconds"]
    assert (verdict.status, builds) == ("pass", [0, 1, 0, 1, 1, 0, 1, 1, 0])
    assert [each > 0 for each in seconds] == [bool(count) for count in builds]


def test_webgpu_counts_shaders_and_a_vendors_pattern_counts_the_same(open_target, monkeypatch):
    opened = open_target("webgpu", provider_table("webgpu"))
    own = opened.rebuilds("convnet", N=[4, 4, 1, 4]).metrics
    assert [count > 0 for count in own["builds"]] == [True, True, False, True, False]
    assert own["rebuilds"] == own["builds"][3], (
        "creation and the first run build for the first time"
    )

    # So that the same library stands for a plugin that epcheck doesn't know.
    monkeypatch.setattr(providers, "BUILT_IN", [p for p in providers.BUILT_IN if not p.package])
    library = json.dumps(pytest.importorskip("onnxruntime_ep_webgpu").get_library_path())
    table = f"[targets.acme]\nlibrary = {library}\n"
    vendor = open_target("acme", table + """build_log = 'Starting program "(?P<key>.+)"'""")
    assert vendor.rebuilds("convnet", N=[4, 4, 1, 4]).metrics["builds"] == own["builds"]

    silent = open_target("acme", table).rebuilds(SMALL, N=[2, 4])
    assert (silent.status, silent.metrics["builds"]) == ("inconclusive", None)
    assert "suspected_stalls" in silent.metrics


@needs_dry
def test_declared_pattern_replaces_the_built_in_one(open_target):
    table = r"""
        [targets.tensorrt]
        build_log = 'Serialized (?P<engine>\S+\.engine)'
    """  # a line that only the verbose log has
    verdict = open_target("tensorrt-dry", table).rebuilds(SMALL, N=[4, 4, 8])
    assert (verdict.metrics["builds"], verdict.metrics["rebuilds"]) == ([0, 1, 0, 1], 1)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("build_log = 'built ('", "build_log: not a regular expression"),
        ("build_log = '.*'", "matches even an empty line"),
        ("build_log = 'in (?P<second>.+) s'", "did you mean 'seconds'"),
        ("cache_glob = '*.bin'", "needs both `cache_option`"),
        ("cache_option = 'dir'", "needs both `cache_option`"),
        ("cache_option = 'dir'\ncache_glob = '../*'", "inside the cache folder"),
        ("cache_option = 'dir'\ncache_glob = '/var/*'", "inside the cache folder"),
        ("cache_option = 'dir'\ncache_glob = '**.bin'", "stands for folders"),
    ],
)
def test_bad_declaration_is_refused(tmp_path, line, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        open_run_context(tmp_path, f"[targets.acme]\nprovider = 'Acme'\n{line}")
