"""Random histories of calls, played on ONNX's schema registry and on a dictionary alike."""

import itertools
import random

import pytest
from onnx import defs

pytestmark = pytest.mark.ep(check="schemas")

DOMAINS, NAMES, VERSIONS = ("a", "b"), ("Op", "Other", "Relu"), range(1, 6)
CALLS = {"register": 8, "deregister": 5, "get_schema": 2, "register_handle": 2, "empty_domain": 1}
STEPS = 100
PLAYS = itertools.count()


def accepted(action, *args):
    try:
        action(*args)
    except defs.SchemaError:
        return False
    return True


class Play:
    """One history, in domains that no earlier one has used."""

    def __init__(self):
        self.prefix = f"epcheck.play{next(PLAYS)}."
        self.docs = {}  # the model: by domain, name and version
        self.ever = set()
        self.handles = []
        self.serial = itertools.count()

    def register(self, domain, name, version):
        doc = f"number {next(self.serial)}"
        self._register(defs.OpSchema(name, domain, version, doc), doc)

    def register_handle(self, *_):
        if self.handles:
            self._register(*self.handles[-1])

    def _register(self, schema, doc):
        key = schema.domain, schema.name, schema.since_version
        is_new = key not in self.docs
        assert accepted(defs.register_schema, schema) == is_new, (
            "a new schema was refused" if is_new else "a duplicate was accepted"
        )
        self.docs.setdefault(key, doc)
        self.ever.add(key)

    def deregister(self, domain, name, version):
        was_there = self.docs.pop((domain, name, version), None) is not None
        assert accepted(defs.deregister_schema, name, version, domain) == was_there, (
            "a registered schema was not found" if was_there else "an absent schema was found"
        )

    def empty_domain(self, domain, *_):
        for key in [key for key in self.docs if key[0] == domain]:
            self.deregister(*key)

    def get_schema(self, domain, name, version):
        if wanted := self.newest(domain, name, version):
            self.handles.append((defs.get_schema(name, version, domain), wanted[1]))

    def newest(self, domain, name, at_most):
        versions = [v for v in VERSIONS if v <= at_most and (domain, name, v) in self.docs]
        return (versions[-1], self.docs[domain, name, versions[-1]]) if versions else None

    def compare_lookups(self):
        for letter, name, version in itertools.product(DOMAINS, NAMES, [*VERSIONS, None]):
            domain = self.prefix + letter
            asked = (name, domain) if version is None else (name, version, domain)
            found = defs.get_schema(*asked) if defs.has(*asked) else None
            got = found and (found.since_version, found.doc)
            wanted = self.newest(domain, name, version or VERSIONS[-1])
            assert got == wanted, f"{letter}.{name} at version {version} is {got}, not {wanted}"
        assert all(handle.doc == doc for handle, doc in self.handles), "an old handle has changed"

    def compare_ranges(self):
        """Whether a range shrinks again has a case of its own."""
        ranges = defs.C.schema_version_map()
        for domain, _, version in self.docs:
            low, high = ranges[domain]
            ever = [key[2] for key in self.ever if key[0] == domain]
            assert min(ever) <= low <= version <= high <= max(ever), (
                f"a domain with version {version} has the range {low} to {high}"
            )

    def compare_listings(self):
        def listed(schemas):
            ours = [s for s in schemas if s.domain.startswith(self.prefix)]
            return sorted((s.domain, s.name, s.since_version) for s in ours)

        assert listed(defs.get_all_schemas_with_history()) == sorted(self.docs), "wrong history"
        newest = {key[:2]: key for key in sorted(self.docs)}
        assert listed(defs.get_all_schemas()) == sorted(newest.values()), "wrong newest schemas"


def disagreement(history):
    play = Play()
    try:
        for call, letter, name, version in history:
            getattr(play, call)(play.prefix + letter, name, version)
            play.compare_lookups()
            play.compare_ranges()
        play.compare_listings()
    except AssertionError as error:
        return str(error)
    return None


def shortened(history):
    """Leaves out ever smaller stretches, for as long as the rest still fails."""
    for size in (32, 8, 2, 1, 1):
        for start in reversed(range(0, len(history), size)):
            rest = history[:start] + history[start + size :]
            history = rest if disagreement(rest) else history
    return history


def play_a_random_history(seed):
    choose = random.Random(seed)
    history = [
        (call, choose.choice(DOMAINS), choose.choice(NAMES), choose.choice(VERSIONS))
        for call in choose.choices(list(CALLS), list(CALLS.values()), k=STEPS)
    ]
    if not (problem := disagreement(history)):
        return None
    history = shortened(history)
    calls = ", ".join("{}({}.{}-{})".format(*step) for step in history)
    return f"after {calls}: {disagreement(history) or problem}"


def test_registry_behaves_like_a_dictionary(throwaway):
    throwaway.preloading("onnx").race(play_a_random_history, attempts=5)
