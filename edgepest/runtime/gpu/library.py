"""Whichever TensorRT is installed: 10.3 and later, or TensorRT-RTX."""

import logging
import re
import sys
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from edgepest.runtime.gpu.device import CudaError, Gpu

log = logging.getLogger(__name__)

_STANDARD, _RTX = "tensorrt", "tensorrt_rtx"
OLDEST = (10, 3)
_MIN_RTX_CAPABILITY = 8.0
_RTX_1_7_CAPABILITIES = (8.0, 8.6, 8.9)
"""Below 12.0, TensorRT-RTX up to 1.7 loads engines on these alone, although it builds them on any GPU."""
_TRANSIENT_CAUSE = re.compile(
    r"out ?of ?memory|insufficient (\w+ )?(memory|workspace)|MemoryAllocation|bad_alloc|allocation failed"
    r"|failed to allocate|no space left|busy or unavailable|launch timed out",
    re.IGNORECASE,
)
"""TensorRT gives the cause of a failure only as log text."""


class TensorRtError(CudaError):
    """TensorRT could not build, load or run an engine."""

    @property
    def is_transient(self) -> bool:
        """Whether it lacked memory, disk space or GPU time, so that another attempt may succeed."""
        return bool(_TRANSIENT_CAUSE.search(str(self)))


def installed() -> str | None:
    """The module's name, without the cost of importing it."""
    return next((name for name in (_STANDARD, _RTX) if name in sys.modules or find_spec(name)), None)


@dataclass
class Library:
    trt: Any
    errors: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        trt, errors = self.trt, self.errors

        class Logger(trt.ILogger):  # type: ignore[misc,name-defined]
            def log(self, severity: int, message: str) -> None:
                log.debug("TensorRT: %s", message)
                if severity in (trt.ILogger.INTERNAL_ERROR, trt.ILogger.ERROR) and not errors:
                    errors.append(message)  # later ones are often its echoes, or spurious

        # TensorRT keeps the first logger that it is given for the life of the process.
        self.logger = Logger()

    @property
    def is_rtx(self) -> bool:
        return bool(self.trt.__name__ == _RTX)

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.trt.__version__.split(".")[:2])

    def __str__(self) -> str:
        return f"{'TensorRT-RTX' if self.is_rtx else 'TensorRT'} {self.trt.__version__}"

    def require_support(self, gpu: Gpu) -> None:
        """Reject a GPU that is known to be unsupported. `probe_tensorrt` finds any other."""
        if not self.is_rtx:
            return
        capability = float(gpu.capability)
        is_unlisted = self.release <= (1, 7) and capability < 12 and capability not in _RTX_1_7_CAPABILITIES
        if capability < _MIN_RTX_CAPABILITY or is_unlisted:
            raise CudaError(f"{self} does not support the {gpu}; for that GPU, install standard TensorRT")

    def check(self, result: Any, action: str) -> Any:
        """TensorRT reports failure by returning None or False, and logs the cause."""
        cause = self.errors.pop().strip() if self.errors else "it gave no reason"
        if result is None or result is False:
            raise TensorRtError(f"{self} could not {action}: {cause}")
        return result


@cache
def load() -> Library:
    if not (name := installed()):
        raise CudaError("TensorRT is not installed")
    try:
        library = Library(import_module(name))
    except (ImportError, OSError) as error:
        raise CudaError(f"{name} does not import ({error})") from error
    if not library.is_rtx and library.release < OLDEST:
        raise CudaError(f"{library} is older than 10.3, which JetPack 6.1 brought")
    return library
