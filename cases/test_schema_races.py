"""Threads that use ONNX's schema registry at once: with and without a lock, and the GIL.

Python code is paused at each of its lines in turn. Native code can't be paused, so these races
make the moment that matters last as long as they can.
"""

import contextlib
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
WAYS = ["unguarded", "under_a_lock", "free_threaded-unguarded", "free_threaded-under_a_lock"]
GIL = getattr(sys, "_is_gil_enabled", lambda: True)()
# CPU time, so that a busy machine makes an attempt longer and not weaker. With the GIL the calls
# can only alternate, and more time finds nothing more.
BUSY_SECONDS = 0.01 if GIL else 0.06


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def process(throwaway, way):
    return throwaway.preloading("onnx", free_threaded="free_threaded" in way)


@pytest.fixture
def race(process, way):
    """Each attempt gets a registry of its own, and is told whether to take a lock."""
    locked = "lock" in way
    attempts = 5 if way == "free_threaded-unguarded" else 3  # there it takes some luck
    return lambda attempt, *args: process.race(
        attempt, locked, *args, attempts=attempts, cpu_limit=2
    )


def guard(locked):
    sys.setswitchinterval(1e-5)  # with the GIL, threads then take turns between most calls
    return threading.Lock() if locked else contextlib.nullcontext()


def for_a_while():
    end = time.process_time() + BUSY_SECONDS
    return itertools.takewhile(lambda n: n < 3 or time.process_time() < end, itertools.count())


def nap(chance):
    """A thread that wakes interrupts the other in mid-call, even where they share one core."""
    time.sleep(chance.uniform(0, 0.0003))


def schema(name="Op", version=1, domain=DOMAIN, doc="", options=0):
    x, y = (defs.OpSchema.FormalParameter(each, "tensor(float)") for each in "xy")
    integer = defs.OpSchema.AttrType.INT
    attributes = [defs.OpSchema.Attribute(f"a{n}", integer, required=False) for n in range(options)]
    return defs.OpSchema(name, domain, version, doc, inputs=[x], outputs=[y], attributes=attributes)


def registering(each, refusals, lock=None):
    def register():
        try:
            with lock or contextlib.nullcontext():
                defs.register_schema(each)
        except defs.SchemaError as error:
            refusals.append(" ".join(str(error).split()))

    return register


def at_each_line_of_register_schema(pair_for, locked):
    """Yields the two schemas and the refusals, after the second has cut in at one more line."""
    for line in itertools.count():
        pair, refusals = pair_for(line), []
        paused = epcheck.interleave(
            *(registering(each, refusals) for each in pair),
            within=defs.register_schema,
            line=line,
            lock=threading.Lock() if locked else None,
        )
        yield pair, refusals
        if not paused:
            return


def widen_one_range(seed, locked):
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
    def pair_for(number):
        return [schema(f"Op{seed}_{number}", doc=doc) for doc in ("one", "another")]

    def at_the_same_moment():
        # Between looking for the name and inserting it, onnx copies every domain's range.
        for number in range(1000):
            defs.C.set_domain_to_version(f"{DOMAIN}.padding{number}", 1, 1)
        lock, chance = guard(locked), random.Random(seed)
        for number in for_a_while():
            pair, refusals = pair_for(f"again{number}"), []
            one, another = (registering(each, refusals, lock) for each in pair)
            epcheck.together(one, lambda late=another: nap(chance) or late())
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
    def write(who):
        each, names = schema(), []
        for number in for_a_while():
            each.name = f"{who}{number}"
            with lock:
                defs.C.register_schema(each)  # the native part alone, so that they meet there
            names.append(each.name)
            if who == "Napping" and number % 10 == 0:
                nap(chance)
        return names

    defs.register_schema(schema())
    lock, chance = guard(locked), random.Random(seed)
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
    return [each for each in defs.get_all_schemas_with_history() if each.domain == DOMAIN]


def read_while_writing(seed, locked, reader):
    """The reader may find either schema or none, but nothing else."""
    chance = random.Random(seed)
    docs = [letter * 200_000 for letter in "AB"]
    model = onnx.parser.parse_model(USES_OP).SerializeToString()
    read = {
        "get_schema": read_one,
        "get_all_schemas": read_all,
        "check_model": lambda: onnx.checker.check_model(model) or [],
    }[reader]
    lock, written, done = guard(locked), threading.Event(), threading.Event()
    # A long text and many attributes take long to copy, to check and to free.
    schemas = [schema(doc=doc, options=chance.randrange(500, 1000)) for doc in docs]

    def keep_writing():
        for each in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(schemas)):
            with lock:
                defs.register_schema(each)
            nap(chance)
            with lock:
                defs.deregister_schema("Op", 1, DOMAIN)
            written.set()
            nap(chance)

    def read_once():
        try:
            with lock:
                found = read()
            intact = all(s.name == "Op" and s.doc in docs and len(s.inputs) == 1 for s in found)
        except Exception as error:
            return f"{reader} raised {type(error).__name__}: {str(error)[:200]!r}"
        return None if intact else "a reader got a schema that was never registered"

    def keep_reading():
        # To the end, since reading freed memory often gives rubbish before it crashes.
        problems = [read_once() for _ in for_a_while()]
        # A writer that has had no turn yet has raced with nothing.
        for _ in itertools.takewhile(lambda _: not written.wait(0.001), range(2000)):
            problems.append(read_once())
        done.set()
        if not (written.is_set() or any(problems)):
            raise SkipTest("the race was never set up: the writer got no turn")
        return next(filter(None, problems), None)

    defs.has("Relu")
    return epcheck.together(keep_reading, keep_writing)[0]


@pytest.mark.parametrize("reader", ["get_schema", "get_all_schemas", "check_model"])
def test_reader_against_writer(reader, race):
    race(read_while_writing, reader)


def every_schema():
    return [(s.name, s.since_version, s.domain) for s in defs.get_all_schemas_with_history()]


def write_during_the_first_lookup(seed, locked, built_in):
    """The first lookup loads the built-in schemas, which takes many milliseconds."""
    lock, loaded, written = guard(locked), threading.Event(), []
    each, chance = schema(), random.Random(seed)

    def look_up():
        try:
            with lock:
                return defs.has("Relu")
        finally:
            loaded.set()

    def keep_writing():
        while not (written and loaded.is_set()):
            for _ in range(10):
                each.name = f"Op{seed}_{len(written)}"
                with lock:
                    defs.register_schema(each)
                written.append(each.name)
            nap(chance)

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
