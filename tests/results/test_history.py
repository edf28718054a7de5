import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from stored_runs import command, result, run, save, timed

from epcheck.report import html
from epcheck.results import history, status, store
from epcheck.results.history import steps

pytestmark = pytest.mark.slow


@pytest.fixture
def night(tmp_path, capsys):
    """Ends a night as a workflow does. Gives its exit status and results.json."""

    def end(*runs):
        parts = [save(tmp_path / f"part{index}", each) for index, each in enumerate(runs)]
        words = "--history", tmp_path / "history", "--out", tmp_path / "out", "--format", "none"
        status, _ = command(capsys, "merge", *parts, *words)
        return status, store.read(tmp_path / "out")

    return end


def kinds(stored):
    return [change.kind for change in stored.changes.changes]


def test_an_accepted_slowdown_is_a_step_with_its_versions(night, tmp_path, capsys):
    seen = []
    for n in range(8):
        seconds = 1.4e-3 if n >= 4 else 1e-3
        seen.append(night(run(timed(seconds, seed=n), night=n, release=f"1.{n // 4}")))
        command(capsys, "history", tmp_path / "history", "--accept")
    assert [status for status, _ in seen] == [0, 0, 0, 0, 1, 0, 0, 0]
    assert seen[0][1].changes is None
    assert ["stayed higher" in sentence(stored) for _, stored in seen[5:]] == [False, True, False]
    assert "1 ms → 1.4 ms (+40%)" in html.render(seen[-1][1]).partition("Recent steps")[2]
    (series,) = seen[-1][1].trends.series
    (step,) = series.steps
    assert (len(series.seconds), step.night, step.before, step.after) == (8, 4, 1e-3, 1.4e-3)
    assert [(v.name, v.before, v.after) for v in step.versions] == [("onnxruntime", "1.0", "1.1")]


@pytest.mark.parametrize(
    ("times", "kind"),
    [((1, 1, 0.6, 1), "remark"), ((1, 2, 1, 1.5), "slower"), ((1, 0.6, 0.6, 1), "slower")],
)
def test_only_the_usual_time_after_one_lucky_night_is_no_alarm(night, times, kind):
    last = [night(run(timed(t), night=n)) for n, t in enumerate(times)][-1][1]
    assert kinds(last) == [kind]


def test_a_slowdown_that_came_on_a_noisy_night_is_reported_on_the_next_quiet_one(night):
    noisy = timed(1.4e-3)
    noisy["metrics"]["noise"] = "other work"
    noisy["metrics"]["timings"][0]["series"] |= {"delays": [0.5] * 6, "contention": [0.5] * 6}
    results = timed(1e-3), noisy, timed(1.4e-3, seed=1), timed(1.4e-3, seed=2)
    seen = [night(run(each, night=n)) for n, each in enumerate(results)]
    assert [status for status, _ in seen] == [0, 0, 1, 1]
    assert seen[1][1].changes.times_unclear == 1


def test_spikes_are_no_steps_and_a_tenth_is_found():
    rng = random.Random(0)

    def nights(step):

        spikes = [rng.uniform(1.2, 2) if rng.random() < 0.05 else 1 for _ in range(60)]
        return [rng.gauss(1, 0.02) * s * (step if n >= 30 else 1) for n, s in enumerate(spikes)]

    assert sum(bool(steps.find(nights(1))) for _ in range(100)) <= 2
    assert (
        sum(any(abs(index - 30) <= 2 for index in steps.find(nights(1.1))) for _ in range(100))
        >= 90
    )
    level = [1.0] * 10
    assert steps.find([*level, 9, *level, 9, 9, *level, 9]) == []
    assert steps.find([*level, *[2] * 4, *level]) == [10, 14]


def test_runners_that_share_a_folder_stay_apart(night):
    for n in range(8):
        fast = night(run(timed(1e-3), result(), night=n))
        fallback = result(status="fallback", accepted=True)
        slow = night(run(timed(5e-3), fallback, night=n + 0.5, device="T4"))
        assert (fast[0], slow[0]) == (0, 0)
    (series,) = slow[1].trends.series
    assert (series.seconds, series.steps, series.hardware) == ((5e-3,) * 8, (), "T4, Xeon")


def test_a_named_runner_with_a_new_gpu_starts_a_new_series(night, monkeypatch):
    monkeypatch.setenv("EPCHECK_RUNNER", "rack1")
    night(run(timed(1e-3), result()))
    status, last = night(run(timed(5e-3), result(status="fallback"), night=1, device="T4"))
    assert (status, kinds(last), last.changes.times_refused) == (1, ["lost_coverage"], 1)
    assert [series.seconds for series in last.trends.series] == [(None, 5e-3), (1e-3, None)]


def test_a_night_that_was_cut_short_hides_nothing(night):
    night(run(result("a"), result("b"), result("c")))
    assert night(run(result("a"), night=1, complete=False))[0] == 3
    status, last = night(run(result("a"), result("b", status="fallback"), night=2))
    assert (status, [change.case for change in last.changes.worse]) == (1, ["c", "b"])


def test_a_target_that_missed_a_night_is_compared_with_its_last(night):
    cpu = result(target="cpu")
    night(run(cpu, result()))
    assert [night(run(cpu, night=n))[0] for n in (1, 2)] == [1, 1]
    status, last = night(run(cpu, result(status="fallback"), night=3))
    assert (status, kinds(last)) == (1, ["lost_coverage"])


def test_bad_files_are_named_and_the_rest_is_used(night, tmp_path):
    folder = tmp_path / "history"
    save(folder / "copied/results.json", run(result()))
    night(run(result(), night=1))
    (packed,) = folder.glob("*.gz")
    packed.write_bytes(packed.read_bytes()[:-20])
    save(folder / "newer.json", {"format": 2})
    for summary in folder.glob(".summaries/*"):
        summary.write_bytes(b"damaged")
    status, last = night(run(result(status="fallback"), night=2))
    assert (status, len(last.trends.nights)) == (1, 2)
    damaged, newer = last.changes.notes
    assert f"{packed}: damaged" in damaged
    assert "newer.json: format 2 needs a newer epcheck" in newer


def test_only_the_last_night_is_read_in_full(night, tmp_path, monkeypatch):
    for n in range(5):
        night(run(result(), night=n))
    tonight = store.read(save(tmp_path / "tonight", run(result(), night=5)))
    read, real = [], store.read
    monkeypatch.setattr(store, "read", lambda path: read.append(path) or real(path))
    assert len(history.review(tonight, tmp_path / "history").trends.nights) == 6
    assert [path.name[:8] for path in read] == ["20300105"]


def test_concurrent_and_killed_writers_damage_nothing(tmp_path, monkeypatch):
    runs = [store.read(save(tmp_path / str(n), run(result(f"m{n % 4}")))) for n in range(8)]
    folder = tmp_path / "history"
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda each: history.add(each, folder), runs))
    (folder / ".killed.partial").write_bytes(b"\x1f\x8b half a night")

    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        history.add(runs[0], folder)
    reviewed = history.review(runs[0], folder)
    assert len(reviewed.trends.nights) == 4
    assert not [note for note in reviewed.changes.notes if "Left out" in note]


def test_the_command_adds_views_and_prunes(tmp_path, capsys):
    folder = tmp_path / "history"
    files = [save(tmp_path / f"{n}.json", run(result(), night=n)) for n in (2, 0, 1)]
    own = save(folder / "mine.json", run(result(), night=-1))
    words = "history", folder, "--out", tmp_path / "site"
    assert command(capsys, *words, "--add", *files, files[0])[0] == 0
    site = json.loads((tmp_path / "site/results.json").read_text())
    assert [n["started"][8:10] for n in site["trends"]["nights"]] == ["31", "01", "02", "03"]
    assert (tmp_path / "site/report.html").exists()
    assert command(capsys, "history", folder, "--keep", 0)[0] == 2
    assert "Deleted 2 nights" in command(capsys, "history", folder, "--keep", 1)[1]
    (kept,) = folder.glob("*.gz")
    assert (kept.name[:8], own.exists()) == ("20300103", True)
    assert command(capsys, "compare", own, kept)[0] == 0
    assert command(capsys, "history", tmp_path / "missing")[0] == 2


def test_a_merge_keeps_unlike_runners_apart(night, tmp_path, capsys):
    fast = run(timed(1e-3), result(), device="A100 (driver 1)")
    slow = run(timed(5e-3), result(status="fail"), device="T4")
    merged = night(fast, slow)[1]
    assert {(r.target, r.status) for r in merged.results if r.check == "parity"} == {
        ("cuda@A100", "pass"),
        ("cuda@T4", "fail"),
    }
    assert {s.target: s.seconds for s in merged.trends.series} == {
        "cuda@A100": (1e-3,),
        "cuda@T4": (5e-3,),
    }
    words = "compare", tmp_path / "out", "--target", "cuda@T4", "--target", "cuda@A100"
    assert "the device differs" in command(capsys, *words)[1]
    command(capsys, "baseline", tmp_path / "out", "--out", tmp_path / "known.toml")
    assert 'target = "cuda"' in (tmp_path / "known.toml").read_text()

    status, alone = night(run(timed(1e-3), result(), night=1, device="A100 (driver 1)"))
    assert (status, [(c.kind, c.target) for c in alone.changes.changes]) == (
        1,
        [("lost_coverage", "cuda@T4")],
    )


def test_shards_keep_their_names_and_each_time_its_hardware(night):
    def shards(n, devices):
        return [
            run(timed(seconds, case), night=n, device=device, shard=shard)
            for index, (case, (device, seconds)) in enumerate(zip("ab", devices, strict=True), 1)
            for shard in [{"index": index, "count": 2, "plan": "p"}]
        ]

    night(*shards(0, [("A100", 1e-3), ("A100", 1e-3)]))
    status, last = night(*shards(1, [("A100", 1e-3), ("T4", 5e-3)]))
    assert (status, list(last.targets)) == (0, ["cuda"])
    assert (last.changes.times_compared, last.changes.times_refused) == (1, 1)


def sentence(stored):
    return status.conclude(stored)[1]


def test_a_failure_is_new_once_and_red_every_night(night):
    a, b = (result(case, status="fail") for case in "ab")
    nights = [(result("a"), result("b")), (a, result("b")), (a, result("b")), (a, b)]
    seen = [night(run(*results, night=n)) for n, results in enumerate(nights)][1:]
    assert [(code, sentence(stored)) for code, stored in seen] == [
        (1, "1 new failure"),
        (1, "1 result still fails"),
        (1, "1 new failure and 1 result still fails"),
    ]


def test_what_got_worse_behind_a_crash_is_reported_when_the_crash_is_fixed(night):
    def copies(number):
        return result(check="memcpy", metrics={"to_host": number, "from_host": 0})

    night(run(timed(1e-3), copies(1), result()))
    crashes = [
        result(check=check, status="fail", kind="crash")
        for check in ("latency", "memcpy", "parity")
    ]
    for n in range(1, 8):
        night(run(*crashes, night=n))
    back = timed(2e-3), copies(2), result(status="fallback")
    code, last = night(run(*back, night=8))
    worse = [change.kind for change in last.changes.worse]
    assert (code, worse) == (1, ["lost_coverage", "more_copies", "slower"])
    assert [change.kind for change in night(run(*back, night=9))[1].changes.worse] == worse


def test_an_undated_run_is_not_compared_with_itself(night):
    bare = [run(result(status=each)) | {"environment": {}} for each in ("pass", "fallback")]
    assert [night(each)[0] for each in bare] == [0, 1]


def test_a_run_of_the_same_second_replaces_no_night(night):
    for number in 1, 2:
        code, last = night(run(result(metrics={"to_host": number, "from_host": 0})))
    assert (code, len(last.trends.nights)) == (1, 2)


@pytest.mark.parametrize("other", [{"night": -1}, {"night": 1, "device": "T4"}])
def test_a_history_with_no_night_to_compare_with_says_so(night, other):
    night(run(result()))
    last = night(run(result(), **other))[1]
    assert sentence(last) == "nothing new failed, but nothing could be compared"
    assert "Left out" in last.changes.notes[0]


def test_a_runner_that_sent_nothing_is_missing(tmp_path, capsys):
    parts, out = tmp_path / "parts", tmp_path / "out"
    parts.mkdir()
    words = "merge", parts, "--out", out, "--history", tmp_path / "history", "--format", "html"
    code, text = command(capsys, *words, "--runner", "a100")
    assert (code, "missing runner a100" in text, (out / "report.html").exists()) == (3, True, True)
    save(parts / "a", run(result(), environment={"runner": "a100"}))
    assert command(capsys, *words, "--runner", "a100")[0] == 0
    code, text = command(capsys, *words, "--runner", "a100", "--runner", "t4")
    assert (code, "missing runner t4" in text) == (3, True)
