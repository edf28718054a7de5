"""ONNX's operator schema registry. It is global to a process, so each case gets a new one."""

import itertools
import threading
from unittest import SkipTest

import onnx
import pytest
from onnx import defs

import epcheck

pytestmark = pytest.mark.ep(check="schemas")

DOMAIN = "epcheck.test"
USES_RELU = """
    <ir_version: 10, opset_import: ["": 21]>
    g (float[2] x) => (float[2] y) { y = Relu(x) }
"""
USES_OP = f"""
    <ir_version: 10, opset_import: ["": 21, "{DOMAIN}": 1]>
    g (float[2] x) => (float[2] z) {{ y = {DOMAIN}.Op(x) z = Relu(y) }}
"""
WAYS = ["unguarded", "under_a_lock", "free_threaded-unguarded", "free_threaded-under_a_lock"]


@pytest.fixture
def process(throwaway):
    return throwaway.preloading("onnx")


def schema(name="Op", version=1, domain=DOMAIN, doc="", takes="tensor(float)"):
    return defs.OpSchema(
        name,
        domain,
        version,
        doc,
        inputs=[defs.OpSchema.FormalParameter("x", "T")],
        outputs=[defs.OpSchema.FormalParameter("y", "T")],
        type_constraints=[("T", [takes], "")],
    )


def registered():
    return {(s.domain, s.name, s.since_version) for s in defs.get_all_schemas_with_history()}


def refused(action, *args):
    try:
        action(*args)
    except defs.SchemaError:
        return True
    return False


def infer(model):
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def check(model):
    onnx.checker.check_model(model, full_check=True)


def complaint_of(action, model):
    try:
        action(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return " ".join(str(error).split())
    return None


def versions_served_after_each_order(versions):
    served = set()
    for index, order in enumerate(itertools.permutations(versions)):
        domain = f"{DOMAIN}{index}"
        for version in order:
            defs.register_schema(schema(version=version, domain=domain))
        served.add(tuple(defs.get_schema("Op", v, domain).since_version for v in range(1, 9)))
    return served


def test_registration_order_does_not_matter(process):
    served = process.call(versions_served_after_each_order, [1, 3, 7])
    assert served == {(1, 1, 3, 3, 3, 3, 7, 7)}


def added_by(sets):
    before = registered()
    for domain, name, version in itertools.chain(*sets):
        defs.register_schema(schema(name, version, domain))
    return registered() ^ before


def test_two_sets_give_their_union(process):
    # They share a domain, a name, and a version, but no schema.
    a = [(DOMAIN, "Op", 1), (DOMAIN, "Op", 5), (DOMAIN, "Relu", 14), ("", "Op", 1)]
    b = [(DOMAIN, "Op", 3), (DOMAIN, "Other", 1), ("epcheck.other", "Op", 1)]
    assert process.call(added_by, [a, b]) == process.call(added_by, [b, a]) == {*a, *b}


def register_twice():
    defs.register_schema(schema(doc="first"))
    return refused(defs.register_schema, schema(doc="second")), defs.get_schema("Op", DOMAIN).doc


def test_duplicate_is_refused_and_the_first_kept(process):
    assert process.call(register_twice) == (True, "first")


def deregister_one_of_three():
    before = registered()
    for each in schema(version=1), schema(version=2), schema("Other"):
        defs.register_schema(each)
    defs.deregister_schema("Op", 2, DOMAIN)
    return registered() ^ before, refused(defs.deregister_schema, "Op", 2, DOMAIN)


def test_deregistering_removes_that_schema_alone(process):
    changed, second_time_refused = process.call(deregister_one_of_three)
    assert changed == {(DOMAIN, "Op", 1), (DOMAIN, "Other", 1)}
    assert second_time_refused


def deregister_all_of(domain):
    """Returns what is left of the domain, and what else has changed."""
    for each in (
        schema(version=1),
        schema(version=4),
        schema("Relu"),
        schema(domain="epcheck.other"),
    ):
        defs.register_schema(each)
    before = registered()
    doomed = {key for key in before if key[0] == domain}
    assert doomed
    for _, name, version in doomed:
        defs.deregister_schema(name, version, domain)
    still_served = {name for _, name, _ in doomed if defs.has(name, domain)}
    return still_served, registered() ^ (before - doomed)


@pytest.mark.parametrize("domain", [DOMAIN, "ai.onnx.ml", ""], ids=["custom", "ml", "standard"])
def test_deregistering_a_domain_leaves_nothing_and_touches_no_other(process, domain):
    assert process.call(deregister_all_of, domain) == (set(), set())


def replace_while_holding_a_handle():
    defs.register_schema(schema(doc="old"))
    handle = defs.get_schema("Op", DOMAIN)
    defs.deregister_schema("Op", 1, DOMAIN)
    defs.register_schema(schema(doc="new"))
    return handle.doc, defs.get_schema("Op", DOMAIN).doc


def test_name_can_be_reused_and_old_handles_stay_valid(process):
    assert process.call(replace_while_holding_a_handle) == ("old", "new")


def take_out_and_put_back_the_standard_domain():
    before, model = registered(), onnx.parser.parse_model(USES_RELU)
    standard = [each for each in defs.get_all_schemas_with_history() if each.domain == ""]
    for each in standard:
        defs.deregister_schema(each.name, each.since_version, "")
    halfway = complaint_of(check, model)
    for each in standard:
        defs.register_schema(each)
    return halfway, complaint_of(check, model), registered() ^ before


def test_built_in_schemas_can_be_registered_again(process):
    halfway, in_the_end, changed = process.call(take_out_and_put_back_the_standard_domain)
    assert "No Op registered for Relu" in (halfway or "")
    assert (in_the_end, changed) == (None, set())


def opset_before_and_after_a_visitor():
    registered()  # the built-in schemas load on first use
    before = defs.onnx_opset_version()
    defs.register_schema(schema("Visitor", before + 50, ""))
    defs.deregister_schema("Visitor", before + 50, "")
    return before, defs.onnx_opset_version()


def test_deregistering_restores_the_version_range(process):
    before, after = process.call(opset_before_and_after_a_visitor)
    assert after == before, f"the newest opset stays at {after}; it was {before}"


def range_of_an_emptied_domain():
    defs.register_schema(schema())
    defs.deregister_schema("Op", 1, DOMAIN)
    return defs.C.schema_version_map().get(DOMAIN)


def test_emptied_domain_has_no_version_range(process):
    left = process.call(range_of_an_emptied_domain)
    assert left is None, f"a domain with no schema keeps the range {left}"


def deregister_while_in_use(seed, use, locked):
    """Another thread deregisters a schema while onnx is inside its inference function."""

    def infer_types(context):
        input_type = context.get_input_type(0)
        context.set_output_type(0, input_type)

    def use_it():
        complaints.append(complaint_of({"infer": infer, "check": check}[use], model))

    def replace_it():
        defs.deregister_schema("Op", 1, DOMAIN)
        # One of them gets the freed memory, so that a read of it shows.
        for successor in successors:
            defs.register_schema(successor)

    model, complaints = onnx.parser.parse_model(USES_OP), []
    successors = [schema(f"Successor{n}", takes="tensor(int64)") for n in range(8)]
    victim = schema()
    victim.set_type_and_shape_inference_function(infer_types)
    defs.register_schema(victim)
    lock = threading.Lock() if locked else None
    if not epcheck.interleave(use_it, replace_it, within=infer_types, line=seed % 3, lock=lock):
        raise SkipTest("the race was never set up: onnx didn't call the inference function")
    return complaints[0] and f"a valid model was rejected: {complaints[0]}"


@pytest.mark.parametrize("way", WAYS)
def test_deregistering_during_inference(throwaway, way):
    process = throwaway.preloading("onnx", free_threaded="free_threaded" in way)
    process.race(deregister_while_in_use, "infer", "lock" in way, cpu_limit=2)


@pytest.mark.parametrize("way", WAYS)
def test_deregistering_during_checking(throwaway, way):
    process = throwaway.preloading("onnx", free_threaded="free_threaded" in way)
    process.race(deregister_while_in_use, "check", "lock" in way, attempts=3, cpu_limit=2)
