"""Core suite: registering and deregistering in ONNX's operator schema registry.

The registry is global to a process, so `process.call` runs each helper function in a new one.
`process.race` does so for several seeds, and fails the test if the function returns a problem.
"""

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
RACE_MODES = ["unguarded", "under_a_lock", "free_threaded-unguarded", "free_threaded-under_a_lock"]


@pytest.fixture
def process(throwaway):
    """Runs functions in throwaway processes that have imported onnx."""
    return throwaway.preloading("onnx")


def schema(name="Op", version=1, domain=DOMAIN, doc="", input_type="tensor(float)"):
    """A schema with one input and one output of the same type."""
    return defs.OpSchema(
        name,
        domain,
        version,
        doc,
        inputs=[defs.OpSchema.FormalParameter("x", "T")],
        outputs=[defs.OpSchema.FormalParameter("y", "T")],
        type_constraints=[("T", [input_type], "")],
    )


def registered():
    """The domain, name and version of every schema in the registry."""
    return {(s.domain, s.name, s.since_version) for s in defs.get_all_schemas_with_history()}


def refused(action, *args):
    """True if the call raises `SchemaError`."""
    try:
        action(*args)
    except defs.SchemaError:
        return True
    return False


def infer(model):
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def check(model):
    onnx.checker.check_model(model, full_check=True)


def error_of(action, model):
    """The text of the error with which `infer` or `check` rejects the model, or None."""
    try:
        action(model)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        return " ".join(str(error).split())
    return None


def versions_served_after_each_order(versions):
    """Registers the versions in every order, and returns the distinct results of the lookups."""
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
    """Registers each set of schemas in turn, and returns what has changed in the registry."""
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
    """Returns whether a duplicate is refused, and the doc of the schema that lookups then find."""
    defs.register_schema(schema(doc="first"))
    return refused(defs.register_schema, schema(doc="second")), defs.get_schema("Op", DOMAIN).doc


def test_duplicate_is_refused_and_the_first_kept(process):
    assert process.call(register_twice) == (True, "first")


def deregister_one_of_three():
    """Returns what has changed in the registry, and whether deregistering again is refused."""
    before = registered()
    for op_schema in schema(version=1), schema(version=2), schema("Other"):
        defs.register_schema(op_schema)
    defs.deregister_schema("Op", 2, DOMAIN)
    return registered() ^ before, refused(defs.deregister_schema, "Op", 2, DOMAIN)


def test_deregistering_removes_that_schema_alone(process):
    changed, second_time_refused = process.call(deregister_one_of_three)
    assert changed == {(DOMAIN, "Op", 1), (DOMAIN, "Other", 1)}
    assert second_time_refused


def deregister_all_of(domain):
    """Empties a domain. Returns the names that lookups still find, and what else has changed."""
    for op_schema in (
        schema(version=1),
        schema(version=4),
        schema("Relu"),
        schema(domain="epcheck.other"),
    ):
        defs.register_schema(op_schema)
    before = registered()
    removed = {key for key in before if key[0] == domain}
    assert removed
    for _, name, version in removed:
        defs.deregister_schema(name, version, domain)
    still_served = {name for _, name, _ in removed if defs.has(name, domain)}
    return still_served, registered() ^ (before - removed)


@pytest.mark.parametrize("domain", [DOMAIN, "ai.onnx.ml", ""], ids=["custom", "ml", "standard"])
def test_deregistering_a_domain_leaves_nothing_and_touches_no_other(process, domain):
    assert process.call(deregister_all_of, domain) == (set(), set())


def replace_while_holding_a_handle():
    """Replaces a schema. Returns the docs of a handle from before, and of a new lookup."""
    defs.register_schema(schema(doc="old"))
    handle = defs.get_schema("Op", DOMAIN)
    defs.deregister_schema("Op", 1, DOMAIN)
    defs.register_schema(schema(doc="new"))
    return handle.doc, defs.get_schema("Op", DOMAIN).doc


def test_name_can_be_reused_and_old_handles_stay_valid(process):
    assert process.call(replace_while_holding_a_handle) == ("old", "new")


def take_out_and_put_back_the_standard_domain():
    """Returns the checker's error without the standard schemas and with them, and any change."""
    before, model = registered(), onnx.parser.parse_model(USES_RELU)
    standard = [s for s in defs.get_all_schemas_with_history() if s.domain == ""]
    for op_schema in standard:
        defs.deregister_schema(op_schema.name, op_schema.since_version, "")
    halfway = error_of(check, model)
    for op_schema in standard:
        defs.register_schema(op_schema)
    return halfway, error_of(check, model), registered() ^ before


def test_built_in_schemas_can_be_registered_again(process):
    halfway, in_the_end, changed = process.call(take_out_and_put_back_the_standard_domain)
    assert "No Op registered for Relu" in (halfway or "")
    assert (in_the_end, changed) == (None, set())


def opset_before_and_after_a_newer_schema():
    """The newest opset, before and after a far newer schema is registered and deregistered."""
    registered()  # the built-in schemas load on first use
    before = defs.onnx_opset_version()
    defs.register_schema(schema("Visitor", before + 50, ""))
    defs.deregister_schema("Visitor", before + 50, "")
    return before, defs.onnx_opset_version()


def test_deregistering_restores_the_version_range(process):
    before, after = process.call(opset_before_and_after_a_newer_schema)
    assert after == before, f"the newest opset stays at {after}; it was {before}"


def range_of_an_emptied_domain():
    """The version range of a domain whose only schema was deregistered, or None."""
    defs.register_schema(schema())
    defs.deregister_schema("Op", 1, DOMAIN)
    return defs.C.schema_version_map().get(DOMAIN)


def test_emptied_domain_has_no_version_range(process):
    left = process.call(range_of_an_emptied_domain)
    assert left is None, f"a domain with no schema keeps the range {left}"


def deregister_while_in_use(seed, use, locked):
    """Deregisters a schema while another thread is inside that schema's inference function."""

    def infer_types(context):
        input_type = context.get_input_type(0)
        context.set_output_type(0, input_type)

    def use_it():
        errors.append(error_of({"infer": infer, "check": check}[use], model))

    def replace_it():
        defs.deregister_schema("Op", 1, DOMAIN)
        # One of these schemas gets the freed memory, so that a read of it shows.
        for successor in successors:
            defs.register_schema(successor)

    model, errors = onnx.parser.parse_model(USES_OP), []
    successors = [schema(f"Successor{n}", input_type="tensor(int64)") for n in range(8)]
    victim = schema()
    victim.set_type_and_shape_inference_function(infer_types)
    defs.register_schema(victim)
    lock = threading.Lock() if locked else None
    if not epcheck.interleave(use_it, replace_it, within=infer_types, line=seed % 3, lock=lock):
        raise SkipTest("the race was never set up: onnx didn't call the inference function")
    return f"a valid model was rejected: {errors[0]}" if errors[0] else None


@pytest.mark.parametrize("way", RACE_MODES)
def test_deregistering_during_inference(throwaway, way):
    process = throwaway.preloading("onnx", free_threaded="free_threaded" in way)
    process.race(deregister_while_in_use, "infer", "lock" in way, cpu_limit=2)


@pytest.mark.parametrize("way", RACE_MODES)
def test_deregistering_during_checking(throwaway, way):
    process = throwaway.preloading("onnx", free_threaded="free_threaded" in way)
    process.race(deregister_while_in_use, "check", "lock" in way, attempts=3, cpu_limit=2)
