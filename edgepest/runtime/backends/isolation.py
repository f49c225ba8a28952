"""Call a function in a child process, so that a native library's crash or hang cannot end the caller."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar, cast

from edgepest.core.errors import BackendUnavailable, EdgepestError

Result = TypeVar("Result")
_KILL_TIMEOUT_S = 5


class ChildCrashError(BackendUnavailable):
    """The child process ended or timed out without a result."""


def call_isolated(function: Callable[..., Result], *arguments: object, timeout_s: float) -> Result:
    """Return `function(*arguments)`, or raise the `EdgepestError` that it raised.

    `multiprocessing` is not used, because it would import the calling program's main module again.
    """
    child = subprocess.Popen(
        [sys.executable, "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    try:
        output, error_output = child.communicate(pickle.dumps((function, arguments)), timeout_s)
    except subprocess.TimeoutExpired:
        raise ChildCrashError(f"it did not finish within {timeout_s:g} s") from None
    finally:
        child.kill()
        with suppress(subprocess.TimeoutExpired):  # a process that is blocked in a driver ignores SIGKILL
            child.wait(_KILL_TIMEOUT_S)
    if child.returncode:
        status = f"signal {-child.returncode}" if child.returncode < 0 else f"status {child.returncode}"
        last_lines = error_output.decode(errors="replace").strip().splitlines()[-1:]
        raise ChildCrashError(": ".join([f"its process ended with {status}", *last_lines]))
    result = pickle.loads(output)
    if isinstance(result, EdgepestError):
        raise result
    return cast(Result, result)


def _run_child() -> None:
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as result_pipe:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # libraries print to standard output
        function, arguments = pickle.load(sys.stdin.buffer)
        try:
            result = function(*arguments)
        except EdgepestError as error:
            result = error
        pickle.dump(result, result_pipe)


if __name__ == "__main__":
    _run_child()
