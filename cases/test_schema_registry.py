"""ONNX's operator schema registry. It is global to a process, so each case gets a new one."""

import itertools
import threading

import onnx
import pytest
from onnx import defs

pytestmark = pytest.mark.ep(check="schemas")

DOMAIN = "epcheck.test"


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


def versions_served_after_each_order(versions):
    served = set()
    for index, order in enumerate(itertools.permutations(versions)):
        domain = f"{DOMAIN}{index}"
        for version in order:
            defs.register_schema(schema(version=version, domain=domain))
        served.add(tuple(defs.get_schema("Op", v, domain).since_version for v in range(1, 9)))
    return served


def test_registration_order_does_not_matter(throwaway):
    served = throwaway.call(versions_served_after_each_order, [1, 3, 7])
    assert served == {(1, 1, 3, 3, 3, 3, 7, 7)}


def register_twice():
    defs.register_schema(schema(doc="first"))
    return refused(defs.register_schema, schema(doc="second")), defs.get_schema("Op", DOMAIN).doc


def test_duplicate_is_refused_and_the_first_kept(throwaway):
    assert throwaway.call(register_twice) == (True, "first")


def deregister_one_of_three():
    before = registered()
    for each in schema(version=1), schema(version=2), schema("Other"):
        defs.register_schema(each)
    defs.deregister_schema("Op", 2, DOMAIN)
    return registered() ^ before, refused(defs.deregister_schema, "Op", 2, DOMAIN)


def test_deregistering_removes_that_schema_alone(throwaway):
    changed, second_time_refused = throwaway.call(deregister_one_of_three)
    assert changed == {(DOMAIN, "Op", 1), (DOMAIN, "Other", 1)}
    assert second_time_refused


def replace_while_holding_a_handle():
    defs.register_schema(schema(doc="old"))
    handle = defs.get_schema("Op", DOMAIN)
    defs.deregister_schema("Op", 1, DOMAIN)
    defs.register_schema(schema(doc="new"))
    return handle.doc, defs.get_schema("Op", DOMAIN).doc


def test_name_can_be_reused_and_old_handles_stay_valid(throwaway):
    assert throwaway.call(replace_while_holding_a_handle) == ("old", "new")


def opset_before_and_after_a_visitor():
    registered()  # the built-in schemas load on first use
    before = defs.onnx_opset_version()
    defs.register_schema(schema("Visitor", before + 50, ""))
    defs.deregister_schema("Visitor", before + 50, "")
    return before, defs.onnx_opset_version()


def test_deregistering_restores_the_version_range(throwaway):
    before, after = throwaway.call(opset_before_and_after_a_visitor)
    assert after == before, f"the newest opset stays at {after}; it was {before}"


USES_OP = f"""
    <ir_version: 10, opset_import: ["": 21, "{DOMAIN}": 1]>
    g (float[2] x) => (float[2] z) {{ y = {DOMAIN}.Op(x) z = Relu(y) }}
"""


def infer_while_another_thread_deregisters(guarded):
    """Returns the error that shape inference raised on a valid model, if any."""
    inferring, replaced, registry = threading.Event(), threading.Event(), threading.Lock()

    def infer_types(context):
        context.set_output_type(0, context.get_input_type(0))
        inferring.set()
        replaced.wait(0.02 if guarded else 10)

    def replace_schema():
        inferring.wait(10)
        with registry if guarded else threading.Lock():
            defs.deregister_schema("Op", 1, DOMAIN)
            # Reuses the freed memory, so that a read of it shows.
            defs.register_schema(schema("Successor", takes="tensor(int64)"))
        replaced.set()

    victim = schema()
    victim.set_type_and_shape_inference_function(infer_types)
    defs.register_schema(victim)
    other = threading.Thread(target=replace_schema)
    other.start()
    try:
        with registry:
            model = onnx.parser.parse_model(USES_OP)
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        return str(error).strip()
    finally:
        other.join()
        defs.deregister_schema("Successor", 1, DOMAIN)
    assert inferring.is_set(), "the race was never set up"
    return None


def race(attempts, guarded):
    registered()
    errors = (infer_while_another_thread_deregisters(guarded) for _ in range(attempts))
    return [error for error in errors if error]


@pytest.mark.parametrize("guard", ["unguarded", "under_a_lock"])
def test_deregistering_during_inference(throwaway, record_property, guard):
    attempts = 5
    errors = throwaway.call(race, attempts, guard == "under_a_lock")
    record_property("attempts", attempts)
    record_property("failures", len(errors))
    if errors:
        pytest.fail(f"{len(errors)} of {attempts} attempts rejected a valid model: {errors[0]}")
