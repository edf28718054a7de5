"""Editing a baseline's table leaves the text around it in place."""

from epcheck.baselines.text import BaselineText


def test_a_new_key_goes_above_the_heading_of_the_next_tables(tmp_path):
    path = tmp_path / "baseline.toml"
    path.write_text('format = 1\n\n[[known]]\ncase = "a"\n\n# Crashes\n\n[[known]]\ncase = "b"\n')
    text = BaselineText(path)
    text.named("known")[0].set("kind", "error")
    text.write()
    assert 'case = "a"\nkind = "error"\n\n# Crashes\n\n[[known]]' in path.read_text()
