import pytest


@pytest.mark.ep(check="parity")
def test_ranker(target, model, record_property):
    record_property("versions", "driver 550")
    record_property("tile", 16)
    target.check_parity(model("models/ranker.onnxtxt"))
