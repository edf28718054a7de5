"""The coverage of a failure that a check other than parity finds, on a real provider."""

from epcheck import shipped
from support import provider_table


def test_a_failure_of_another_check_reaches_the_coverage(epcheck):
    epcheck.configure(provider_table("openvino"))
    model = shipped.MODELS / "control_loop.onnxtxt"
    run = epcheck.run(model, "--target=openvino", "--check=outputs", "--blame-time=0")
    assert run.file["coverage"]["openvino"]["by_type"]["Loop"]["float"] == "wrong"
