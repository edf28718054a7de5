"""`latency` gives a decoder's token times, and labels times whose answers it can't judge."""

import pytest
import small_decoders

# Nothing can say what a random output should be.
UNVERIFIABLE = small_decoders.RECURRENT.replace(
    "word = Gather(words, input_ids)",
    "known = Gather(words, input_ids) word = RandomNormalLike(known)",
)


def test_an_unverified_decoder_is_timed_and_labelled_everywhere(epcheck):
    model = epcheck.write("recurrent.onnxtxt", UNVERIFIABLE)
    run = epcheck.run(model, "--target=cpu", "--check=latency", "--latency-time=0.01")
    result = run.one(check="latency")
    assert (run.status, result["status"]) == (3, "inconclusive")
    assert result["message"].startswith("timed, but unverified")
    metrics = result["metrics"]
    medians = metrics["median_seconds"]
    prompts = [f"past=0, new={length}" for length in (1, 31, 32, 128)]
    assert metrics["first_token_seconds"] == {shape: medians[shape] for shape in prompts}
    rate = metrics["tokens_per_second"]["past=128, new=1"]
    assert rate == pytest.approx(1 / medians["past=128, new=1"], rel=1e-3)
    for text in "cpu [unverified]", "first token", "tokens/s":
        assert text in run.output
    for name in "report.md", "report.csv":
        assert "(unverified)" in (run.folder / name).read_text()
