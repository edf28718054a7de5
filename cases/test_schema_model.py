"""Core suite: ONNX's schema registry behaves like a dictionary under random histories of calls.

Each call is made on the registry and on a dictionary, and the two are compared. A history that
fails is shortened before it is reported.
"""

import itertools
import random

import pytest
from onnx import defs

pytestmark = pytest.mark.ep(check="schemas")

DOMAINS, NAMES, VERSIONS = ("a", "b"), ("Op", "Other", "Relu"), range(1, 6)
CALL_WEIGHTS = {
    "register": 8,
    "deregister": 5,
    "get_schema": 2,
    "register_handle": 2,
    "empty_domain": 1,
}
STEPS = 100
MODEL_NUMBERS = itertools.count()


def accepted(action, *args):
    """True unless the call raises `SchemaError`."""
    try:
        action(*args)
    except defs.SchemaError:
        return False
    return True


class RegistryModel:
    """A dictionary that mirrors the registry for one history, in domains that no other one uses.

    Each name in `CALL_WEIGHTS` is a method that takes a domain, a name and a version. Each schema
    has a unique doc string, which identifies it.
    """

    def __init__(self):
        self.prefix = f"epcheck.play{next(MODEL_NUMBERS)}."
        self.docs = {}  # what the registry should hold, by domain, name and version
        self.ever_registered = set()
        self.handles = []  # the schemas that lookups returned, each with its doc
        self.serial = itertools.count()

    def register(self, domain, name, version):
        doc = f"number {next(self.serial)}"
        self._register(defs.OpSchema(name, domain, version, doc), doc)

    def register_handle(self, *_):
        """Registers the schema that the latest lookup returned."""
        if self.handles:
            self._register(*self.handles[-1])

    def _register(self, schema, doc):
        key = schema.domain, schema.name, schema.since_version
        is_new = key not in self.docs
        assert accepted(defs.register_schema, schema) == is_new, (
            "a new schema was refused" if is_new else "a duplicate was accepted"
        )
        self.docs.setdefault(key, doc)
        self.ever_registered.add(key)

    def deregister(self, domain, name, version):
        was_there = self.docs.pop((domain, name, version), None) is not None
        assert accepted(defs.deregister_schema, name, version, domain) == was_there, (
            "a registered schema was not found" if was_there else "an absent schema was found"
        )

    def empty_domain(self, domain, *_):
        for key in [key for key in self.docs if key[0] == domain]:
            self.deregister(*key)

    def get_schema(self, domain, name, version):
        """Looks a schema up and keeps the handle, which later calls must not change."""
        if expected := self.newest(domain, name, version):
            self.handles.append((defs.get_schema(name, version, domain), expected[1]))

    def newest(self, domain, name, at_most):
        """The version and doc that a lookup up to that version should find, or None."""
        versions = [v for v in VERSIONS if v <= at_most and (domain, name, v) in self.docs]
        return (versions[-1], self.docs[domain, name, versions[-1]]) if versions else None

    def compare_lookups(self):
        """Asserts that every possible lookup agrees with the dictionary."""
        for letter, name, version in itertools.product(DOMAINS, NAMES, [*VERSIONS, None]):
            domain = self.prefix + letter
            query = (name, domain) if version is None else (name, version, domain)
            schema = defs.get_schema(*query) if defs.has(*query) else None
            got = (schema.since_version, schema.doc) if schema else None
            expected = self.newest(domain, name, version or VERSIONS[-1])
            assert got == expected, f"{letter}.{name} at version {version} is {got}, not {expected}"
        assert all(handle.doc == doc for handle, doc in self.handles), "an old handle has changed"

    def compare_ranges(self):
        """Asserts that a domain's range covers its versions, and none that it never had.

        Whether a range shrinks again has a case of its own.
        """
        ranges = defs.C.schema_version_map()
        for domain, _, version in self.docs:
            low, high = ranges[domain]
            ever_registered = [key[2] for key in self.ever_registered if key[0] == domain]
            assert min(ever_registered) <= low <= version <= high <= max(ever_registered), (
                f"a domain with version {version} has the range {low} to {high}"
            )

    def compare_listings(self):
        """Asserts that the lists of all schemas, and of the newest, agree with the dictionary."""

        def listed(schemas):
            ours = [s for s in schemas if s.domain.startswith(self.prefix)]
            return sorted((s.domain, s.name, s.since_version) for s in ours)

        assert listed(defs.get_all_schemas_with_history()) == sorted(self.docs), "wrong history"
        newest = {key[:2]: key for key in sorted(self.docs)}
        assert listed(defs.get_all_schemas()) == sorted(newest.values()), "wrong newest schemas"


def first_disagreement(history):
    """Plays a history, and describes the first difference from the dictionary, or returns None."""
    registry = RegistryModel()
    try:
        for call, letter, name, version in history:
            getattr(registry, call)(registry.prefix + letter, name, version)
            registry.compare_lookups()
            registry.compare_ranges()
        registry.compare_listings()
    except AssertionError as error:
        return str(error)
    return None


def shortened(history):
    """Removes ever smaller stretches of a history, as long as the rest still fails."""
    for size in (32, 8, 2, 1, 1):
        for start in reversed(range(0, len(history), size)):
            rest = history[:start] + history[start + size :]
            history = rest if first_disagreement(rest) else history
    return history


def play_a_random_history(seed):
    """Returns None, or the shortened history that fails with a description of the failure."""
    rng = random.Random(seed)
    history = [
        (call, rng.choice(DOMAINS), rng.choice(NAMES), rng.choice(VERSIONS))
        for call in rng.choices(list(CALL_WEIGHTS), list(CALL_WEIGHTS.values()), k=STEPS)
    ]
    if not (problem := first_disagreement(history)):
        return None
    history = shortened(history)
    calls = ", ".join("{}({}.{}-{})".format(*step) for step in history)
    return f"after {calls}: {first_disagreement(history) or problem}"


def test_registry_behaves_like_a_dictionary(throwaway):
    throwaway.preloading("onnx").race(play_a_random_history, attempts=5)
