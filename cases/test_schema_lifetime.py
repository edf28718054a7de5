"""Core suite: when ONNX's schema registry loads its built-in schemas, and what memory it frees.

The registry is global to a process, so `process.call` runs each helper function in a new one.
"""

import gc
import weakref
from unittest import SkipTest

import pytest
from onnx import defs

import epcheck

pytestmark = pytest.mark.ep(check="schemas")

DOMAIN = "epcheck.test"
FIRST_CALL = ["as_the_first_call", "after_a_lookup"]


@pytest.fixture
def process(throwaway):
    """Runs functions in throwaway processes that have imported onnx."""
    return throwaway.preloading("onnx")


def deregister_relu(look_first):
    """Deregisters Relu-14, perhaps after a first lookup. Returns the refusal's text, or None."""
    if look_first:
        defs.has("Add")
    try:
        defs.deregister_schema("Relu", 14, "")
    except defs.SchemaError as error:
        return str(error).strip()
    assert defs.get_schema("Relu", 14).since_version < 14, "Relu-14 is still served"
    return None


@pytest.mark.parametrize("when", FIRST_CALL)
def test_built_in_schema_can_be_deregistered(process, when):
    refusal = process.call(deregister_relu, when == "after_a_lookup")
    assert refusal is None, f"the built-in Relu-14 can't be deregistered: {refusal}"


def register_another_relu(look_first):
    """Registers a second Relu-14. Returns whether it was accepted, and whether lookups find it."""
    if look_first:
        defs.has("Add")
    try:
        defs.register_schema(defs.OpSchema("Relu", "", 14, "impostor"))
        accepted = True
    except defs.SchemaError:
        accepted = False
    return accepted, defs.get_schema("Relu", 14).doc == "impostor"


@pytest.mark.parametrize("when", FIRST_CALL)
def test_built_in_schema_cannot_be_shadowed(process, when):
    accepted, served = process.call(register_another_relu, when == "after_a_lookup")
    assert not served, "a second Relu-14 is served in place of the built-in one"
    assert not accepted, "a second Relu-14 was accepted"


def bytes_kept_by_each_cycle(new_names, cycles=2000):
    """The heap's growth for each schema that is registered and deregistered again."""

    def cycle(numbers):
        for number in numbers:
            name = f"Op{number}" if new_names else "Op"
            defs.register_schema(defs.OpSchema(name, DOMAIN, 1, "x" * 2000))
            defs.deregister_schema(name, 1, DOMAIN)
        gc.collect(0)
        return epcheck.heap_bytes()

    defs.has("Add")
    before = cycle(range(-100, 0))  # fills the allocators' caches
    if before is None:
        raise SkipTest("the heap can't be measured here: that needs glibc 2.33")
    return (cycle(range(cycles)) - before) / cycles


@pytest.mark.parametrize("names", ["one_name", "new_names"])
def test_deregistering_gives_the_memory_back(process, record_property, names):
    kept = round(process.call(bytes_kept_by_each_cycle, names == "new_names"))
    record_property("bytes_kept_per_cycle", kept)
    smallest_allocation = 16
    assert kept < smallest_allocation, f"{kept} bytes stay for each schema that came and went"


def function_is_alive_before_and_after():
    """Whether a schema's inference function is alive before and after deregistering the schema."""

    def infer_types(context):
        pass

    schema = defs.OpSchema("Op", DOMAIN, 1)
    schema.set_type_and_shape_inference_function(infer_types)
    defs.register_schema(schema)
    function = weakref.ref(infer_types)
    del schema, infer_types
    gc.collect()
    before = function() is not None
    defs.deregister_schema("Op", 1, DOMAIN)
    gc.collect()
    return before, function() is not None


def test_inference_function_lives_as_long_as_its_schema(process):
    assert process.call(function_is_alive_before_and_after) == (True, False)
