"""The parts of `cuda.bindings.runtime` and `pycuda.driver` that edgepest calls, over a `Card`."""

import enum
import functools
import weakref
from types import SimpleNamespace

import numpy as np

from stand_ins.card import Refused

ELAPSED_MS = 0.25


def cuda_bindings(card):
    status = enum.IntEnum("cudaError_t", {"cudaSuccess": 0, "cudaErrorUnknown": 999})
    graphs = {}

    def cudaSetDevice(index):
        card.bound[:] = [index]

    def cudaStreamBeginCapture(stream, mode):
        card.call("begin capture")
        card.recording = []

    def cudaStreamEndCapture(stream):
        recorded, card.recording = card.recording, None
        graphs[graph := card.handle("graph")] = recorded
        return graph

    def cudaGraphInstantiate(graph, flags):
        graphs[replay := card.handle("replay")] = graphs[graph]
        return replay

    def cudaEventElapsedTime(began, ended):
        assert not card.queued
        card.call("elapsed")
        return ELAPSED_MS

    calls = {f.__name__: f for f in (cudaSetDevice, cudaStreamBeginCapture, cudaStreamEndCapture)}
    calls |= {f.__name__: f for f in (cudaGraphInstantiate, cudaEventElapsedTime)}
    calls |= dict(
        cudaGetLastError=lambda: None,
        cudaGetDeviceCount=lambda: card.call("count") or 1,
        cudaGetDeviceProperties=lambda index: SimpleNamespace(
            name=card.name.encode(), major=card.major, minor=card.minor, integrated=int(card.is_integrated)
        ),
        cudaDriverGetVersion=lambda: 12060,
        cudaStreamCreateWithFlags=lambda flags: card.handle("stream"),
        cudaEventCreate=lambda: card.handle("event"),
        cudaStreamDestroy=lambda stream: card.destroy("stream", stream),
        cudaEventDestroy=lambda event: card.destroy("event", event),
        cudaGraphDestroy=lambda graph: card.destroy("graph", graph),
        cudaGraphExecDestroy=lambda replay: card.destroy("replay", replay),
        cudaMalloc=lambda size: card.allocate(card.memory, size),
        cudaMallocHost=lambda size: card.allocate(card.pinned, size),
        cudaFree=lambda address: card.free(card.memory, address),
        cudaFreeHost=lambda address: card.free(card.pinned, address),
        cudaMemcpyAsync=lambda target, source, size, way, stream: card.copy(
            way, stream, target, source, size
        ),
        cudaEventRecord=lambda event, stream: card.queue("event", stream, lambda: None),
        cudaGraphLaunch=lambda replay, stream: card.queue(
            "replay", stream, lambda: [w() for w in graphs[replay]]
        ),
        cudaStreamSynchronize=lambda stream: card.synchronise(),
    )

    def with_status(name, function):
        @functools.wraps(function)
        def call(*arguments):
            try:
                result = function(*arguments)
            except Refused:
                return status.cudaErrorUnknown, None
            return (status.cudaSuccess,) if result is None else (status.cudaSuccess, result)

        call.__name__ = name
        return call

    return SimpleNamespace(
        **{name: with_status(name, function) for name, function in calls.items()},
        cudaError_t=status,
        cudaStreamNonBlocking=1,
        cudaMemcpyKind=SimpleNamespace(cudaMemcpyHostToDevice="upload", cudaMemcpyDeviceToHost="download"),
        cudaStreamCaptureMode=SimpleNamespace(cudaStreamCaptureModeThreadLocal=1),
    )


def pycuda(card):
    class Owned:
        """pycuda destroys a stream or an event when its object goes."""

        def __init__(self):
            self.handle = card.handle(kind := type(self).__name__.lower())
            weakref.finalize(self, card.handles.discard, (kind, self.handle))

    class Stream(Owned):
        def synchronize(self):
            card.synchronise()

    class Event(Owned):
        def record(self, stream):
            card.queue("event", stream.handle, lambda: None)

        def time_since(self, began):
            assert not card.queued
            card.call("elapsed")
            return ELAPSED_MS

    class Allocation:
        def __init__(self, pool, size):
            self.pool, self.address = pool, card.allocate(pool, size)
            self.__array_interface__ = pool[self.address].__array_interface__

        def __int__(self):
            return self.address

        def free(self):
            card.free(self.pool, self.address)

    def pagelocked_empty(size, kind):
        return np.asarray(Allocation(card.pinned, size))

    context = SimpleNamespace(
        push=lambda: card.bound.append(0), pop=lambda: card.bound.pop(), detach=lambda: None
    )
    gpu = SimpleNamespace(name=lambda: card.name, compute_capability=lambda: (card.major, card.minor))
    gpu.get_attribute = lambda attribute: {"integrated": int(card.is_integrated)}[attribute]
    gpu.retain_primary_context = lambda: context
    return SimpleNamespace(
        Error=Refused,
        device_attribute=SimpleNamespace(INTEGRATED="integrated"),
        init=lambda: card.call("count"),
        get_driver_version=lambda: 12060,
        Device=lambda index: gpu,
        Stream=Stream,
        Event=Event,
        mem_alloc=lambda size: Allocation(card.memory, size),
        pagelocked_empty=pagelocked_empty,
        memcpy_htod_async=lambda to, host, stream: card.copy(
            "upload", stream.handle, to, host.ctypes.data, host.size
        ),
        memcpy_dtoh_async=lambda host, at, stream: card.copy(
            "download", stream.handle, host.ctypes.data, at, host.size
        ),
    )
