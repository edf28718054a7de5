"""`--debug FILE`."""

from small_models import PARITY, RIGHT, write

CRASHING = """
    import os, signal

    def crash():
        os.kill(os.getpid(), signal.SIGSEGV)

    def leak():
        raise ValueError(os.environ["ACME_TOKEN"])

    def test_crash(target):
        target.call(crash)

    def test_raise(target):
        target.call(leak)
"""


def test_it_has_each_request_and_reply_of_a_model(epcheck):
    write(epcheck, m=RIGHT)
    assert epcheck.run("m.onnxtxt", *PARITY, "--debug", "logs/debug.log").status == 0
    log = (epcheck.folder / "logs/debug.log").read_text()
    for text in "for cpu", "sessions.load (load)", "reply (run): RunReply", "[m-cpu]: pass":
        assert text in log


def test_it_has_a_crash_the_restart_and_a_traceback_but_no_secret(epcheck):
    epcheck.configure('[targets.cpu]\nenv = { ACME_TOKEN = "s3cr3t-t0ken-value" }')
    epcheck.write("test_own.py", CRASHING)
    assert epcheck.pytest("--ep-target=cpu", "--ep-debug=debug.log").status == 1
    after_crash = (epcheck.folder / "debug.log").read_text().partition("died (call)")[2]
    for text in "stopped", "started", "ValueError", "in leak":
        assert text in after_crash
    assert "s3cr3t" not in after_crash


def test_a_log_that_cannot_be_written_is_refused(epcheck):
    write(epcheck, m=RIGHT)
    ran = epcheck.run("m.onnxtxt", *PARITY, "--debug", ".")
    assert (ran.status, "can't be written" in ran.output) == (2, True)
