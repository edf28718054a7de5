"""Executed in a worker: makes each plain run of the CPU provider commit the fault `FAULT`."""

import collections
import ctypes
import os
import threading
import time
import weakref

import numpy as np
import onnxruntime

FAULT = globals()["FAULT"]
real_run = onnxruntime.InferenceSession.run
real_init = onnxruntime.InferenceSession.__init__
real_bound_run = onnxruntime.InferenceSession.run_with_iobinding
kept, alive, running = [], weakref.WeakSet(), []
latest_sessions = collections.deque(maxlen=32)


def init(self, *args, **kwargs):
    real_init(self, *args, **kwargs)
    self.number, self.rows = len(kept), 0
    alive.add(self)
    if FAULT in ("later_session", "session_leak"):
        kept.append(bytes(4000))
    elif FAULT == "bounded_caches":
        self.cache = collections.deque(maxlen=1024)
        latest_sessions.append(bytes(4000))


def run(self, names, feeds, options=None):
    x = feeds["x"]
    if FAULT == "bounded_caches":
        self.cache.append(bytes(200))
    running.append(self)
    source = self
    if FAULT == "live_sessions":
        source = next(each for each in alive if each.get_session_options().enable_cpu_mem_arena)
    [y] = real_run(source, names, feeds, options)
    if FAULT in ("threads", "session_threads", "crash"):
        time.sleep(1e-4)
    others = list(running)
    running.remove(self)
    is_raced = {"threads": others.count(self) > 1, "session_threads": len(set(others)) > 1}
    if is_raced.get(FAULT) or (FAULT == "later_session" and self.number > 1):
        y[0, 0] += 1
    elif FAULT == "crash" and threading.current_thread() is not threading.main_thread():
        os.abort()
    corrupt(x, y, self.rows)
    self.rows = len(x)
    return [y]


def corrupt(x, y, earlier_rows):
    if FAULT == "history" and len(x) < earlier_rows:
        y[-1] = 0
    elif FAULT == "input_changed":
        x[0, 0] = 0
    elif FAULT == "overread":
        y[-1, -1] += 0 * ctypes.c_float.from_address(x.ctypes.data + x.nbytes).value
    elif FAULT == "output_changed":
        for earlier in kept[-1:]:
            earlier[0, 0] += 1
        kept.append(y)
    elif FAULT == "run_leak":
        kept.append(np.empty(200, np.uint8))
    elif FAULT == "rounding":
        y[0] = np.nextafter(y[0], np.random.default_rng(time.time_ns()).normal(size=4).astype("f"))


def bound_run(self, binding, options):
    y = binding.get_outputs()[0]
    first = ctypes.c_uint32.from_address(y.data_ptr())
    before = first.value
    real_bound_run(self, binding, options)
    if FAULT == "overrun":
        ctypes.memset(y.data_ptr() - 4, 0, 4)
    elif FAULT == "unwritten":
        first.value = before


onnxruntime.InferenceSession.__init__ = init
onnxruntime.InferenceSession.run = run
onnxruntime.InferenceSession.run_with_iobinding = bound_run
