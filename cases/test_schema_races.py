"""Core suite: threads that use ONNX's schema registry at once, with and without a lock or the GIL.

Each test passes a function to `race`, which calls it in a new process for each of several seeds.
The function returns a description of what went wrong, or None. It first calls `defs.has`, unless it
is about that first lookup, which loads the built-in schemas.

Python code is paused at each of its lines in turn. Native code can't be paused, so these races make
the moment that matters last as long as they can.
"""

import contextlib
import functools
import itertools
import random
import sys
import threading
import time
from unittest import SkipTest

import onnx
import pytest
from onnx import defs

import epcheck

pytestmark = pytest.mark.ep(check="schemas")

DOMAIN = "epcheck.test"
USES_OP = f"""
    <ir_version: 10, opset_import: ["": 21, "{DOMAIN}": 1]>
    g (float[2] x) => (float[2] x) {{ {" ".join(f"y{n} = {DOMAIN}.Op(x)" for n in range(100))} }}
"""
RACE_MODES = ["unguarded", "under_a_lock", "free_threaded-unguarded", "free_threaded-under_a_lock"]
GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
# CPU time, so that a busy machine makes an attempt longer and not weaker. With the GIL the calls
# can only alternate, and more time finds nothing more.
BUSY_SECONDS = 0.01 if GIL else 0.06


@pytest.fixture(params=RACE_MODES)
def way(request):
    """Whether the threads take a lock, and whether the interpreter is free-threaded."""
    return request.param


@pytest.fixture
def process(throwaway, way):
    """Runs functions in throwaway processes that have imported onnx."""
    return throwaway.preloading("onnx", free_threaded="free_threaded" in way)


@pytest.fixture
def race(process, way):
    """Gives a function that runs `attempt(seed, locked, *args)` in several new processes."""
    locked = "lock" in way
    attempts = 5 if way == "free_threaded-unguarded" else 3  # there it takes some luck
    return lambda attempt, *args: process.race(
        attempt, locked, *args, attempts=attempts, cpu_limit=2
    )


def make_lock(locked):
    """A lock, or a stand-in that does nothing. Also makes the interpreter switch threads often."""
    sys.setswitchinterval(1e-5)  # with the GIL, threads then take turns between most calls
    return threading.Lock() if locked else contextlib.nullcontext()


def busy_iterations():
    """Counts up for `BUSY_SECONDS` of CPU time, and at least three times."""
    end = time.process_time() + BUSY_SECONDS
    return itertools.takewhile(lambda n: n < 3 or time.process_time() < end, itertools.count())


def nap(rng):
    """Sleeps briefly. On waking, this thread interrupts the other in mid-call, even on one core."""
    time.sleep(rng.uniform(0, 0.0003))


def after_a_nap(rng, action):
    nap(rng)
    action()


def schema(name="Op", version=1, domain=DOMAIN, doc="", options=0):
    """A schema with one input, one output, and `options` optional attributes."""
    x, y = (defs.OpSchema.FormalParameter(letter, "tensor(float)") for letter in "xy")
    integer = defs.OpSchema.AttrType.INT
    attributes = [defs.OpSchema.Attribute(f"a{n}", integer, required=False) for n in range(options)]
    return defs.OpSchema(name, domain, version, doc, inputs=[x], outputs=[y], attributes=attributes)


def registering(op_schema, refusals, lock=None):
    """Returns a function that registers the schema, and adds any refusal's text to `refusals`."""

    def register():
        try:
            with lock or contextlib.nullcontext():
                defs.register_schema(op_schema)
        except defs.SchemaError as error:
            refusals.append(" ".join(str(error).split()))

    return register


def at_each_line_of_register_schema(pair_for, locked):
    """For each line of `register_schema`, pauses one writer there while a second one runs.

    `pair_for(line)` gives the two writers' schemas. Yields those schemas and the refusals.
    """
    for line in itertools.count():
        pair, refusals = pair_for(line), []
        paused = epcheck.interleave(
            *(registering(op_schema, refusals) for op_schema in pair),
            within=defs.register_schema,
            line=line,
            lock=threading.Lock() if locked else None,
        )
        yield pair, refusals
        if not paused:
            return


def widen_one_range(seed, locked):
    """Two writers register different versions in one domain, whose range must then cover both."""
    versions = random.Random(seed).sample(range(1, 20), 2)

    def pair_for(line):
        return [schema(f"Op{version}", version, f"{DOMAIN}{line}") for version in versions]

    defs.has("Relu")
    for (first, _), refusals in at_each_line_of_register_schema(pair_for, locked):
        low, high = defs.C.schema_version_map()[first.domain]
        if refusals:
            return f"a valid schema was refused: {refusals[0]}"
        if [low, high] != sorted(versions):
            return f"with versions {sorted(versions)}, the domain's range is {low} to {high}"
    return None


def test_two_writers_widen_one_range(race):
    race(widen_one_range)


def claim_one_name(seed, locked):
    """Two writers register the same name and version, and exactly one must succeed."""

    def pair_for(number):
        return [schema(f"Op{seed}_{number}", doc=doc) for doc in ("one", "another")]

    def at_the_same_moment():
        # Between looking for the name and inserting it, onnx copies every domain's range.
        for number in range(1000):
            defs.C.set_domain_to_version(f"{DOMAIN}.padding{number}", 1, 1)
        lock, rng = make_lock(locked), random.Random(seed)
        for number in busy_iterations():
            pair, refusals = pair_for(f"again{number}"), []
            one, another = (registering(op_schema, refusals, lock) for op_schema in pair)
            epcheck.together(one, functools.partial(after_a_nap, rng, another))
            yield pair, refusals

    defs.has("Relu")
    forced = at_each_line_of_register_schema(pair_for, locked)
    for (first, _), refusals in itertools.chain(forced, at_the_same_moment()):
        if len(refusals) != 1:
            return f"{2 - len(refusals)} of the two writers of one name succeeded"
        if not defs.has(first.name, DOMAIN):
            return "the winner's schema is missing"
    return None


def test_two_writers_of_one_name(race):
    race(claim_one_name)


def write_different_names(seed, locked):
    """Two writers register many different names, and none may be lost."""

    def write(prefix):
        op_schema, names = schema(), []
        for number in busy_iterations():
            op_schema.name = f"{prefix}{number}"
            with lock:
                defs.C.register_schema(op_schema)  # the native part alone, so that they meet there
            names.append(op_schema.name)
            if prefix == "Napping" and number % 10 == 0:
                nap(rng)
        return names

    defs.register_schema(schema())
    lock, rng = make_lock(locked), random.Random(seed)
    names = list(
        itertools.chain(*epcheck.together(lambda: write("Busy"), lambda: write("Napping")))
    )
    lost = [name for name in names if not defs.has(name, DOMAIN)]
    return f"{len(lost)} of {len(names)} schemas that were accepted are missing" if lost else None


def test_two_writers_of_different_names(race):
    race(write_different_names)


def read_one():
    with contextlib.suppress(defs.SchemaError):
        return [defs.get_schema("Op", DOMAIN)]
    return []


def read_all():
    return [s for s in defs.get_all_schemas_with_history() if s.domain == DOMAIN]


def read_while_writing(seed, locked, reader):
    """One thread reads while another registers and deregisters two schemas in turn.

    The reader may find either schema or none, but nothing else.
    """
    rng = random.Random(seed)
    docs = [letter * 200_000 for letter in "AB"]
    model = onnx.parser.parse_model(USES_OP).SerializeToString()

    def check_model():
        onnx.checker.check_model(model)
        return []

    read = {"get_schema": read_one, "get_all_schemas": read_all, "check_model": check_model}[reader]
    lock, written, done = make_lock(locked), threading.Event(), threading.Event()
    # A long text and many attributes take long to copy, to check and to free.
    schemas = [schema(doc=doc, options=rng.randrange(500, 1000)) for doc in docs]

    def keep_writing():
        for op_schema in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(schemas)):
            with lock:
                defs.register_schema(op_schema)
            nap(rng)
            with lock:
                defs.deregister_schema("Op", 1, DOMAIN)
            written.set()
            nap(rng)

    def read_once():
        try:
            with lock:
                results = read()
            intact = all(s.name == "Op" and s.doc in docs and len(s.inputs) == 1 for s in results)
        except Exception as error:
            return f"{reader} raised {type(error).__name__}: {str(error)[:200]!r}"
        return None if intact else "a reader got a schema that was never registered"

    def keep_reading():
        # Don't stop at a problem: reading freed memory often gives garbage before it crashes.
        problems = [read_once() for _ in busy_iterations()]
        # A writer that has had no turn yet has raced with nothing.
        for _ in itertools.takewhile(lambda _: not written.wait(0.001), range(2000)):
            problems.append(read_once())
        done.set()
        if not (written.is_set() or any(problems)):
            raise SkipTest("the race was never set up: the writer got no turn")
        return next((problem for problem in problems if problem), None)

    defs.has("Relu")
    return epcheck.together(keep_reading, keep_writing)[0]


@pytest.mark.parametrize("reader", ["get_schema", "get_all_schemas", "check_model"])
def test_reader_against_writer(reader, race):
    race(read_while_writing, reader)


def every_schema():
    return [(s.name, s.since_version, s.domain) for s in defs.get_all_schemas_with_history()]


def write_during_the_first_lookup(seed, locked, built_in):
    """A writer registers schemas during the first lookups, and no schema may be lost.

    The first lookup loads the built-in schemas, which takes many milliseconds.
    """
    lock, loaded, written = make_lock(locked), threading.Event(), []
    op_schema, rng = schema(), random.Random(seed)

    def look_up():
        try:
            with lock:
                return defs.has("Relu")
        finally:
            loaded.set()

    def keep_writing():
        while not (written and loaded.is_set()):
            for _ in range(10):
                op_schema.name = f"Op{seed}_{len(written)}"
                with lock:
                    defs.register_schema(op_schema)
                written.append(op_schema.name)
            nap(rng)

    if not all(epcheck.together(look_up, look_up, keep_writing)[:2]):
        return "one of the first lookups didn't find Relu"
    lost = [name for name in written if not defs.has(name, DOMAIN)]
    lost += [
        name
        for name, version, domain in built_in
        if not defs.has(name, version, domain)
        or defs.get_schema(name, version, domain).since_version != version
    ]
    return f"schemas are missing after the load, such as {lost[0]}" if lost else None


def test_first_lookup_against_writer(process, race):
    race(write_during_the_first_lookup, process.call(every_schema))
