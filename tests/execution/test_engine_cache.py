"""The folders of engines and of kernel timings that a run's processes share."""

from epcheck.execution.engine_cache import EngineCache, EngineFolder


def test_a_timing_cache_is_shared_only_whole_and_by_identity(tmp_path):
    cache = EngineCache(tmp_path)
    with cache.timing_cache("gpu 0") as first, cache.timing_cache("gpu 0") as failed:
        (first.folder / "a.timing").write_text("whole")
        first.keep = True
        assert not list(failed.folder.iterdir())
    with cache.timing_cache("gpu 0") as failed:
        (failed.folder / "a.timing").write_text("wh")
    with cache.timing_cache("gpu 0") as later, cache.timing_cache("gpu 1") as other:
        assert (later.folder / "a.timing").read_text() == "whole"
        assert not list(other.folder.iterdir())


def test_a_weight_stripped_engine_and_its_refitted_copy_are_one_build(tmp_path):
    for name in "a_sm86.stripped.engine", "a_sm86.engine", "b_sm86.engine":
        (tmp_path / name).touch()
    assert EngineFolder(tmp_path, "*.engine").take_written() == 2
