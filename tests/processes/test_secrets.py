"""Secret values are hidden in reports and saved failures, and ordinary values are not."""

import numpy as np
import pytest

from epcheck.processes.secrets import Secrets, redacted

VENDOR_TESTS = """
    import os

    def blurt():
        os.write(2, f"{os.environ['ACME_SEAT']} {os.environ['CI_JOB_TOKEN']}\\n".encode())
        os.abort()

    def seat():
        return os.environ["ACME_SEAT"]

    def test_crash(target):
        target.call(blurt)

    def test_quote(target, record_property):
        record_property("seen", [target.call(seat)])
        assert target.call(seat) == ""
"""


def test_no_secret_reaches_a_report_or_a_saved_failure(epcheck):
    epcheck.env["CI_JOB_TOKEN"] = "hush-inherited"
    epcheck.configure(
        '[targets.cpu]\nenv = { ACME_SEAT = "hush-of-the-env" }\n'
        'options = { api_key = "hush-of-an-option", mode = "fastest" }\n'
        'session_options = { "ep.acme.url" = "https://host.invalid/v1?token=hush-of-a-url" }'
    )
    epcheck.write("test_vendor.py", VENDOR_TESTS)
    text = "g (float[1] x) => (float[1] y) { y = Neg(x) }"
    one = np.float32([1])
    wrong = epcheck.test_folder("wrong", text, ({"x": one}, {"y": one}))
    run = epcheck.pytest(
        *("test_vendor.py", f"--ep-path={wrong}", "--ep-target=cpu", "--ep-save=reports/saved"),
        *("--ep-check=parity", "--ep-check=custom", "--ep-blame-time=0"),
    )
    assert [r["status"] for r in run.results()] == ["fail"] * 3
    assert run.one(kind="crash")["metrics"]["log_tail"] == "${ACME_SEAT} ${CI_JOB_TOKEN}"
    assert run.file["targets"]["cpu"]["options"] == {"api_key": "${API_KEY}", "mode": "fastest"}
    (script,) = run.folder.rglob("repro.py")
    assert "'api_key': os.environ['API_KEY']" in script.read_text()
    before_import = script.read_text().partition("import onnxruntime")[0]
    assert 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"' in before_import
    for path in filter(lambda path: path.is_file(), run.folder.rglob("*")):
        assert b"hush" not in path.read_bytes(), path


@pytest.mark.parametrize(
    ("name", "value", "text", "hidden"),
    [
        ("DB_PASSWORD", "hunter2", "as hunter2, not hunter23", "as ${DB_PASSWORD}, not hunter23"),
        ("INDEX", "https://me:s3cret99@h/x", "as me:s3cret99", "as me:${INDEX}"),
        ("sshKey", "first line of it\nsecond line of it", "second line of it", "${SSHKEY}"),
        ("SERVER", "https://h/v1?a=1&token=s3cret99", "bad s3cret99", "bad ${SERVER}"),
        ("SERVER", "https://h/v1#access_token=s3cret%2F9", "bad s3cret/9", "bad ${SERVER}"),
        ("BLOB", "https://h/m?sv=2020&sig=s3cret99", "bad s3cret99", "bad ${BLOB}"),
        ("DB", "Server=h;Password=s3cret99;", "bad s3cret99", "bad ${DB}"),
        ("HEADER", "Authorization: Bearer s3cret99", "bad s3cret99", "bad ${HEADER}"),
        ("SETUP", '{"api_key": "s3cret99"}', "bad s3cret99", "bad ${SETUP}"),
        ("TOKENIZERS_MODE", "parallel", "parallel", "parallel"),
        ("SSH_AUTH_SOCK", __file__, __file__, __file__),
        ("DB_PASSWORD", "test", "test_abs", "test_abs"),
    ],
)
def test_what_is_hidden(monkeypatch, name, value, text, hidden):
    monkeypatch.setenv(name, value)
    assert Secrets().hide(text) == hidden


def test_ordinary_options_stay():
    options = {"trt_engine_cache_enable": "true", "license_check": "0", "keyframes": "12"}
    options |= {"server": "https://host.invalid:80/v1?model=resnet50", "shapes": "past_key:1x4"}
    assert redacted(options) == options


def test_a_quoted_password_is_hidden_whatever_characters_it_has():
    secrets = Secrets([], [("login", '{"user": "me", "password": "ab#cd, ef&gh"}')])
    assert secrets.hide("rejected ab#cd, ef&gh for me") == "rejected ${LOGIN} for me"
