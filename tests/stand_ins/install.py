"""Put the stand-ins where edgepest looks for the real things."""

import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from edgepest.bench import suite
from edgepest.runtime.backends import isolation, onnx_runtime
from edgepest.runtime.gpu import device, library
from stand_ins import drivers
from stand_ins.card import Card
from stand_ins.tensorrt import tensorrt


def disable_isolation(monkeypatch):
    """Run in this process what edgepest would run in a child, which would not see the patches."""
    monkeypatch.setattr(
        isolation, "call_isolated", lambda function, *arguments, timeout_s: function(*arguments)
    )


def install_cuda_provider(monkeypatch):
    """Imitate onnxruntime-gpu on the CPU. Tests may change the providers on the class that is returned."""
    runtime = onnx_runtime.onnxruntime

    class Session(runtime.InferenceSession):
        installed_providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
        loaded_providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]

        def __init__(self, graph, options, providers, **others):
            self.is_cuda = providers != ["CPUExecutionProvider"]
            assert not self.is_cuda or providers[0][1]["use_tf32"] == "0"
            super().__init__(graph, options, ["CPUExecutionProvider"], **others)

        def get_providers(self):
            return self.loaded_providers if self.is_cuda else ["CPUExecutionProvider"]

    monkeypatch.setattr(runtime, "InferenceSession", Session)
    monkeypatch.setattr(runtime, "get_available_providers", lambda: Session.installed_providers)
    monkeypatch.setattr(runtime, "preload_dlls", lambda: sys.stdout.write("Failed to load libcufft\n"))
    monkeypatch.setattr(device, "has_cuda_provider", lambda: True)
    return Session


def install(monkeypatch, driver="", version="10.3.0", module="tensorrt"):
    card = Card()
    card.trt = tensorrt(card, version, module)
    monkeypatch.setitem(sys.modules, "cuda.bindings", SimpleNamespace(runtime=drivers.cuda_bindings(card)))
    monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=drivers.pycuda(card)))
    for name in device.DRIVERS.values():
        # Setting first makes the undo remove the copy that was imported over the stand-in.
        monkeypatch.setitem(sys.modules, f"edgepest.runtime.gpu.{name}", None)
        monkeypatch.delitem(sys.modules, f"edgepest.runtime.gpu.{name}")
    loaded = library.Library(card.trt)
    monkeypatch.setattr(library, "load", lambda: loaded)
    monkeypatch.setattr(device, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr(
        suite, "new_process", ThreadPoolExecutor
    )  # a new process would not have the stand-ins
    disable_isolation(monkeypatch)
    monkeypatch.setattr(device, "has_cuda_provider", lambda: False)
    monkeypatch.setenv(device.DRIVER_VARIABLE, driver)
    return card
