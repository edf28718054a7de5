"""A regression stays red until it is fixed or accepted, whatever nights come between."""

import json
import random
import signal

import pytest
from small_models import (
    COPIES,
    MEMCPY,
    NO_COPY,
    PARITY,
    write,
)
from stored_runs import command, result, run, save, timed

from support import ENDLESS, needs_dry, wait_until

pytestmark = pytest.mark.slow


@needs_dry
def test_neither_a_cancelled_nor_a_retried_night_hides_copies(epcheck):
    words = "models", *MEMCPY, *PARITY, "--history", "nights"
    write(epcheck, models__a=NO_COPY)
    assert epcheck.run(*words).status == 0

    write(epcheck, models__a=COPIES)
    slow, stored = epcheck.model("models/z", ENDLESS), epcheck.folder / "reports/results.json"
    stored.unlink()
    with epcheck.start(*words) as process:
        wait_until(lambda: stored.exists() and "from_host" in stored.read_text())
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=60)
    assert process.returncode == 130
    slow.unlink()

    assert epcheck.run(*words).status == 1
    retried = epcheck.run(*words)
    assert retried.status == 1
    assert "0 copies -> 2 copies" in retried.output
    assert "epcheck history nights --accept" in retried.output
    assert "Accepted" in epcheck("history", "nights", "--accept").output
    assert epcheck.run(*words).status == 0


class Nights:
    """Made-up runs that go through `epcheck merge --history`."""

    def __init__(self, folder, capsys):
        self.folder, self.capsys, self.count = folder, capsys, 0

    def add(self, *parts, **fields):
        """Each part is a list of results. Several are the shards of one run."""
        self.count += 1
        files = []
        for index, results in enumerate(parts, 1):
            shard = {"index": index, "count": len(parts), "plan": "p"} if parts[1:] else None
            if results is not None:  # else its job never reported
                data = run(*results, night=self.count, shard=shard, **fields)
                files.append(save(self.folder / f"part{index}", data))
        words = "--history", self.folder / "nights", "--out", self.folder / "out", "--format=none"
        status, self.output = command(self.capsys, "merge", *files, *words)
        return status

    def history(self, *words):
        return command(self.capsys, "history", self.folder / "nights", *words)[0]


@pytest.fixture
def nights(tmp_path, capsys):
    return Nights(tmp_path, capsys)


def counted(case, copies):
    return result(case, check="memcpy", metrics={"to_host": copies, "from_host": copies})


CASES = "onnx/a", "onnx/b", "onnx/c", "onnx/d"
WORSE = {
    "more copies": lambda case: [counted(case, 1)],
    "fallback": lambda case: [result(case, check="memcpy", status="fallback")],
    "gone": lambda _: [],
}


def results_of(state, cases=CASES):
    results = []
    for case in cases:
        results += WORSE[state[case]](case) if case in state else [counted(case, 0)]
    return results


ALWAYS = [counted("onnx/always", 0)]
ASKED = {"selection": ["suite onnx"]}


def add_whole_night(nights, state, sharded=False):
    first, second = results_of(state, CASES[:2]) + ALWAYS, results_of(state, CASES[2:])
    return nights.add(*([first, second] if sharded else [first + second]), asked=ASKED)


def add_partial_night(nights, state, kind, rng):
    some = results_of(state, rng.sample(CASES, 2)) + ALWAYS
    if kind == "cancelled":
        assert nights.add(some, asked=ASKED, complete=False) != 0
    elif kind == "lost shard":
        assert nights.add(some, None, asked=ASKED) != 0
    elif kind == "refused":
        closed = {"cuda": {"available": False, "required": True, "cause": "no driver"}}
        results = [result(case, check="memcpy", status="not_run") for case in CASES]
        assert nights.add(results, asked=ASKED, targets=closed) == 3
    else:
        nights.add(some, asked={"selection": [f"-k {rng.random()}"], "filtered": True})


@pytest.mark.parametrize("seed", range(12))
def test_no_regression_goes_unreported(nights, seed):
    """A whole night is green exactly if nothing is worse than what was accepted."""
    rng = random.Random(seed)
    state, accepted = {}, {}
    assert add_whole_night(nights, state) == 0
    for _ in range(16):
        case = rng.choice(CASES)
        if rng.random() < 0.3 and case not in accepted:
            state[case] = rng.choice(list(WORSE))
        elif rng.random() < 0.5 and case not in accepted:
            state.pop(case, None)
        kind = rng.choice(
            ["whole", "sharded", "retried", "cancelled", "refused", "lost shard", "-k"]
        )
        if kind in ("whole", "sharded", "retried"):
            for _ in range(2 if kind == "retried" else 1):
                status = add_whole_night(nights, state, kind == "sharded")
                assert status == (0 if state == accepted else 1), nights.output
            if rng.random() < 0.25:
                assert nights.history("--accept") == 0
                accepted = dict(state)
        else:
            add_partial_night(nights, state, kind, rng)
        if rng.random() < 0.15:
            assert nights.history("--keep", 1) == 0


def test_slowdown_stays_red_until_it_is_fixed(nights):
    assert nights.add([timed(0.010)]) == 0
    assert [nights.add([timed(0.020, seed=n)]) for n in range(1, 8)] == [1] * 7
    assert nights.add([timed(0.020)], device="A100", environment={"cpu": "Other"}) == 1
    assert nights.add([timed(0.010, seed=9)]) == 0


def test_lost_target_stays_red(nights):
    both = [result(), result(target="cpu")]
    assert nights.add(both) == 0
    assert [nights.add(both[1:]) for _ in range(3)] == [1] * 3
    stored = json.loads((nights.folder / "out/results.json").read_text())
    assert stored["changes"]["still_gone"] == ["cuda"]
    assert nights.add(both) == 0


def test_new_command_is_compared_with_every_night_that_had_its_results(nights):
    assert nights.add([counted("m", 0)], asked={"selection": ["check memcpy"]}) == 0
    assert nights.add([result()], asked={"selection": ["target cuda"]}) == 1
    assert nights.add([result(), counted("m", 1)], asked={"selection": []}) == 1
    assert "0 copies -> 2 copies" in nights.output


def test_replacing_every_model_is_a_loss(nights):
    assert nights.add([result("a")]) == 0
    assert [nights.add([result("b")]) for _ in range(2)] == [1, 1]


def test_failure_that_a_baseline_has_accepted_needs_no_second_acceptance(nights):
    assert nights.add([result()]) == 0
    assert nights.add([result(status="fail")]) == 1
    assert nights.add([result(status="fail", known=True)]) == 0


def test_history_that_cannot_be_read_is_red(nights):
    assert nights.add([result()]) == 0
    (night,) = (nights.folder / "nights").glob("*.json.gz")
    night.write_bytes(b"damaged")
    assert nights.add([result()]) == 3
