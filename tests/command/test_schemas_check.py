import textwrap

import pytest


def test_real_defects_are_known_and_the_race_passes_under_a_lock(epcheck):
    run = epcheck.run("--check", "schemas")
    assert run.status == 0
    assert {r["target"] for r in run.results()} == {None}
    race = "schema_registry/deregistering_during_inference"
    unguarded = run.one(case=f"{race}[unguarded]")
    assert (unguarded["status"], unguarded["known"]) == ("fail", True)
    assert run.one(case=f"{race}[under_a_lock]")["metrics"] == {"attempts": 5, "failures": 0}


PLANTED = {
    "duplicate": """
        def register(schema):
            if defs.has(schema.name, schema.domain):
                defs.deregister_schema(schema.name, schema.since_version, schema.domain)
            real_register(schema)
        defs.register_schema = register
    """,
    "order": """
        def register(schema):
            if not defs.has(schema.name, schema.since_version, schema.domain):
                real_register(schema)
        defs.register_schema = register
    """,
    "removes": "defs.deregister_schema = lambda *args: None",
    "reused": "defs.deregister_schema = lambda *args: None",
}


@pytest.mark.parametrize("law", PLANTED)
def test_each_law_fails_on_a_planted_fault(epcheck, law):
    patch = "from onnx import defs\nreal_register = defs.register_schema\n"
    epcheck.write("plant/sitecustomize.py", patch + textwrap.dedent(PLANTED[law]))
    epcheck.env["PYTHONPATH"] = str(epcheck.folder / "plant")
    run = epcheck.run("--check", "schemas", "-k", law)
    assert run.status == 1
    assert run.one()["status"] == "fail"
