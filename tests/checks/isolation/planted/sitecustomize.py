"""Plants faults over the real providers of a worker. A model's graph name chooses the fault."""

import os
import threading
import time

import numpy as np
import onnxruntime as ort

kept, firsts, shared = [], {}, {}
register = ort.register_execution_provider_library
unregister = ort.unregister_execution_provider_library
LEAKS = {
    "leaks_heap_bytes": lambda: bytearray(3000),
    "leaks_descriptors": lambda: os.open(os.devnull, os.O_RDONLY),
    "leaks_threads": lambda: threading.Timer(600, int).start(),
    "leaks_device_bytes": lambda: ort.OrtValue.ortvalue_from_numpy(np.ones(1 << 17), "cuda", 0),
    "warms_up": lambda: bytearray(50_000) if len(kept) < 9 else None,
}


class Faulty(ort.InferenceSession):
    def __init__(self, model, options=None, providers=None, **more):
        super().__init__(model, options, providers=providers, **more)
        self.fault = fault = self.get_modelmeta().graph_name
        if fault in LEAKS:
            kept.append(LEAKS[fault]())
        if fault in ("stale", "one_name"):
            firsts.setdefault(fault, self)
        if fault == "sticky_option":
            firsts.setdefault(fault, options.graph_optimization_level)
        if fault == "refuses" or (fault == "forgetful" and "unregistered" in shared):
            raise RuntimeError("planted refusal")

    def run(self, names, feeds, options=None):
        if self.fault == "racy":
            shared["feeds"] = feeds
            time.sleep(0.0005)
            feeds = shared["feeds"]
        session = firsts[self.fault] if self.fault == "stale" else self
        (y,) = super(Faulty, session).run(names, feeds, options)
        if self.fault == "deaf":
            return [y * 0]
        if self.fault == "one_buffer":
            shared.setdefault("y", y)[...] = y
            return [shared["y"]]
        meddled = self.fault == "meddles" and len(self.get_providers()) > 1
        stuck = firsts.get(self.fault) == ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if meddled or stuck:
            return [np.nextafter(y, 9)]
        return [y + 1 if self.fault == "wrong" else y]


def reordering(model, options=None, providers=None, **more):
    if providers and len(providers) > 2 and b"usurps" in read(model):
        providers = [providers[1], providers[0], *providers[2:]]
    return Faulty(model, options, providers, **more)


def read(model):
    if not isinstance(model, str):
        return bytes(model)
    with open(model, "rb") as file:  # noqa: PTH123
        return file.read()


def registering(name, path):
    if name.endswith(".again") and "one_name" in firsts:
        raise RuntimeError("planted refusal")
    register(name, path)


def unregistering(name):
    shared["unregistered"] = name
    unregister(name)


ort.InferenceSession = reordering
ort.register_execution_provider_library = registering
ort.unregister_execution_provider_library = unregistering
