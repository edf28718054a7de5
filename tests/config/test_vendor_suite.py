"""`--suite vendor` stands for every suite."""

from epcheck.config.settings import read_settings
from epcheck.suites import GENERATED


def test_vendor_is_the_core_suite_and_every_generated_one(tmp_path):
    settings = read_settings({"suite": ["edge", "Vendor"]}, tmp_path)

    assert {case.suite for case in settings.cases} == {None, *GENERATED}
    assert settings.with_core
    assert len({case.id for case in settings.cases}) == len(settings.cases)
