import pytest


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    """A test must not wait for a real benchmark on this machine."""
    monkeypatch.setenv("EPCHECK_LOCK_DIR", str(tmp_path))
