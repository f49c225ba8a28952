"""A pretend GPU. Work waits in its stream until someone synchronises, as on a real one."""

import threading
from collections import Counter

import numpy as np


class Refused(Exception):
    """A call that CUDA would fail."""


class Card:
    def __init__(self):
        self.name, self.major, self.minor = "Stand-in 4060", 8, 9
        self.is_integrated = False
        self.calls = []
        self.failing = Counter()  # by call: 1 fails the next such call, 2 the one after
        self.always_failing = set()
        self.failure_cause = "{call} went wrong"  # as TensorRT logs it
        self.memory, self.pinned, self.handles = {}, {}, set()
        self.queued, self.recording = [], None
        self._bound = threading.local()
        self._last = 0

    def call(self, name):
        self.calls.append(name)
        if name in self.always_failing:
            raise Refused(name)
        if self.failing[name]:
            self.failing[name] -= 1
            if not self.failing[name]:
                raise Refused(name)

    @property
    def bound(self):
        return self._bound.__dict__.setdefault("stack", [])

    def handle(self, kind):
        assert self.bound, "no CUDA context on this thread"
        self.call(f"create {kind}")
        self._last += 1
        self.handles.add((kind, self._last))
        return self._last

    def destroy(self, kind, handle):
        assert not self.queued, "released while work is queued"
        self.handles.remove((kind, handle))
        self.call(f"destroy {kind}")

    def allocate(self, pool, size):
        assert self.recording is None and self.bound
        self.call("allocate")
        array = np.full(size, 0xAB, np.uint8)
        pool[array.ctypes.data] = array
        return array.ctypes.data

    def free(self, pool, address):
        assert not self.queued and not any(kind == "context" for kind, _ in self.handles), (
            "freed while in use"
        )
        del pool[address]
        self.call("free")

    def queue(self, name, stream, work):
        assert ("stream", stream) in self.handles and self.bound
        self.call(name)
        (self.queued if self.recording is None else self.recording).append(work)

    def copy(self, name, stream, target, source, size):
        """Only pinned host memory is known here, so a copy from any other fails."""
        to, origin = (self.memory, self.pinned) if name == "upload" else (self.pinned, self.memory)
        assert size <= min(to[target].size, origin[source].size)
        self.queue(name, stream, lambda: np.copyto(to[target][:size], origin[source][:size]))

    def synchronise(self):
        assert self.recording is None, "synchronised during a capture"
        queued, self.queued = self.queued, []
        self.call("synchronise")
        for work in queued:
            work()

    def is_clean(self):
        return not (self.memory or self.pinned or self.handles or self.queued)
