"""What this machine is."""

import platform
import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path

TRAIN_EXTRA = ("torch", "timm", "onnx", "onnxscript", "safetensors", "matplotlib", "scipy")


def has_train_extra() -> bool:
    return all(map(find_spec, TRAIN_EXTRA))


@cache
def cpu_info() -> str:
    """Linux's description of the first core, or nothing elsewhere."""
    path = Path("/proc/cpuinfo")
    return path.read_text().partition("\n\n")[0] if path.exists() else ""


def cpu_name() -> str:
    name = re.search(r"^model name\s*:\s*(.+)$", cpu_info(), re.MULTILINE)
    return name[1] if name else platform.processor() or platform.machine()


def cpu_features() -> list[str]:
    flags = re.search(r"^(?:flags|Features)\s*:(.+)$", cpu_info(), re.MULTILINE)
    return flags[1].split() if flags else []


def has_saturating_int8() -> bool:
    """Whether this is an x86 CPU without VNNI, whose fastest INT8 product saturates at 16 bits."""
    features = set(cpu_features())
    return "ssse3" in features and not features & {"avx512_vnni", "avx_vnni"}
