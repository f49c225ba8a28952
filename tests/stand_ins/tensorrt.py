"""A pretend TensorRT. Its engine is the ONNX graph, run with FP16's rounding on the card's memory."""

import json
from types import SimpleNamespace

import numpy as np
import onnx

from edgepest.export.emulation import emulate
from stand_ins.card import Refused


def tensorrt(card, version="10.3.0", module="tensorrt"):
    ten = module == "tensorrt" and version.startswith("10.")
    strongly_typed = 1 if ten else 0
    trt = SimpleNamespace(__name__=module, __version__=version, float32="float32", builds=[], spoil=None)
    trt.NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=strongly_typed)
    flags = ["TF32", *(["FP16", "INT8", "OBEY_PRECISION_CONSTRAINTS"] if ten else [])]
    flags += ["REQUIRE_USER_ALLOCATION"] * (module == "tensorrt_rtx")
    trt.ExecutionContextAllocationStrategy = SimpleNamespace(USER_MANAGED="ours")
    trt.BuilderFlag = SimpleNamespace(**{flag: flag for flag in flags})
    trt.MemoryPoolType = SimpleNamespace(WORKSPACE="workspace")
    trt.ILogger = type("ILogger", (), {"INTERNAL_ERROR": 0, "ERROR": 1})
    trt.IProgressMonitor = type("IProgressMonitor", (), {})
    loggers = []

    def works(name):
        """TensorRT logs a failure and returns nothing. It does not raise."""
        try:
            card.call(name)
        except Refused:
            loggers[-1].log(1, card.failure_cause.format(call=name))
            loggers[-1].log(1, "a spurious error 35")
            return False
        return True

    class Config:
        def __init__(self):
            self.flags, self.batches, self.timings = {"TF32"}, [], None
            self.set_flag, self.clear_flag = self.flags.add, self.flags.discard
            self.pool_limits = {}
            self.set_memory_pool_limit = self.pool_limits.__setitem__

        def add_optimization_profile(self, profile):
            self.batches.append(profile.batch)

        def create_timing_cache(self, stored):
            return SimpleNamespace(stored=stored, serialize=lambda: stored + b"+")

        def set_timing_cache(self, cache, ignore_mismatch):
            self.timings = cache.stored
            return works("set timing cache")

    class Profile:
        def set_shape(self, name, least, usual, most):
            assert name == "images" and least == usual == most
            self.batch = least[0]

    class Builder:
        def __init__(self, logger):
            loggers.append(logger)
            self.create_builder_config, self.create_optimization_profile = Config, Profile

        def create_network(self, flags):
            assert flags in (0, 1 << strongly_typed)
            return SimpleNamespace(strong=bool(flags))

        def build_serialized_network(self, network, config):
            assert not (network.strong and config.flags - {"REQUIRE_USER_ALLOCATION"}), (
                "a strongly typed network takes no precision flags"
            )
            trt.builds.append(SimpleNamespace(network=network, config=config))
            monitor = config.progress_monitor
            monitor.phase_start("all", None, 2)
            monitor.phase_start("part", "all", 2)
            if not monitor.step_complete("part", 0) or not works("build"):
                return None
            monitor.phase_finish("part")
            monitor.step_complete("all", 1)
            monitor.phase_finish("all")
            return json.dumps([version, config.batches]).encode() + b"\n" + network.graph

    class OnnxParser:
        num_errors = 2

        def __init__(self, network, logger):
            self.network = network

        def parse(self, graph):
            model = onnx.load_from_string(graph)
            layers = [SimpleNamespace(name=node.name, precision=None) for node in model.graph.node]
            given = SimpleNamespace(shape=shape_of(model, "images"))
            vars(self.network).update(graph=graph, num_layers=len(layers), get_layer=layers.__getitem__)
            self.network.get_input = lambda index: given
            return works("parse")

        def get_error(self, index):
            return SimpleNamespace(desc=lambda: ["an unsupported operator", "its echo"][index])

    class Owned:
        def __init__(self, kind):
            self.key = (kind, id(self))
            card.handles.add(self.key)

        def __del__(self):
            card.handles.remove(self.key)
            card.calls.append(f"destroy {self.key[0]}")

    class Context(Owned):
        def __init__(self, engine):
            super().__init__("context")
            self.model, self.backend, self.batches = engine.model, engine.backend, engine.batches
            self.profile, self.batch, self.addresses, self.runs = 0, None, {}, 0

        def set_optimization_profile_async(self, profile, stream):
            self.profile = profile
            return works("set profile")

        def set_input_shape(self, name, shape):
            assert not self.runs, "a context was changed after it may have been captured"
            self.batch = shape[0]
            return works("set shape") and self.batch == self.batches[self.profile]

        def get_tensor_shape(self, name):
            return (self.batch, *shape_of(self.model, name)[1:])

        def set_tensor_address(self, name, address):
            self.addresses[name] = address
            return works("bind")

        def set_device_memory(self, address, size):
            self.workspace = address

        def execute_async_v3(self, stream):
            assert card.memory[self.workspace].size >= Engine.device_memory_size_v2
            assert self.runs or card.recording is None, "captured before its first run"
            self.runs += 1
            backend, addresses, shape = self.backend, self.addresses, self.get_tensor_shape("images")

            def work():
                for name, values in backend.infer(card.memory[addresses["images"]].reshape(shape)).items():
                    values = trt.spoil(values) if trt.spoil else values
                    card.memory[addresses[name]].view(np.float32)[:] = values.ravel()

            if not works("execute"):
                return False
            card.queue("engine", stream, work)
            return True

    class Engine(Owned):
        def __init__(self, batches, graph):
            super().__init__("engine")
            self.batches, self.model = batches, onnx.load_from_string(graph)
            self.backend = emulate(onnx.load_from_string(graph))
            self.names = [value.name for value in (*self.model.graph.output, *self.model.graph.input)]
            self.num_io_tensors, self.get_tensor_name = len(self.names), self.names.__getitem__

        def get_tensor_shape(self, name):
            return shape_of(self.model, name)

        device_memory_size_v2 = 4096

        def create_execution_context(self, strategy):
            assert card.bound and strategy == "ours"
            return Context(self) if works("make context") else None

    class Runtime(Owned):
        def __init__(self, logger):
            assert "count" in card.calls, "with no device, this is where TensorRT crashes"
            super().__init__("runtime")
            loggers.append(logger)

        def deserialize_cuda_engine(self, plan):
            header, _, graph = plan.partition(b"\n")
            built_by, batches = json.loads(header)
            return Engine(batches, graph) if works("deserialise") and built_by == version else None

    vars(trt).update(Builder=Builder, OnnxParser=OnnxParser, Runtime=Runtime)
    return trt


def shape_of(model, name):
    value = next(value for value in (*model.graph.input, *model.graph.output) if value.name == name)
    return tuple(side.dim_value or -1 for side in value.type.tensor_type.shape.dim)
