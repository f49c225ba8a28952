"""Standard error, logs and stop signals."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from edgepest.core.secrets import credentials, scrub


class Scrubbed:
    """Standard error with no camera password in it, whoever writes: a log, a usage error or a traceback."""

    def __init__(self, stream: TextIO, arguments: Sequence[str]) -> None:
        self._stream = stream
        self._typed = [f"{typed}@" for argument in arguments if (typed := credentials(argument))]

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # which is how typer tells a text stream from a binary one
            raise TypeError("text is needed")
        for typed in self._typed:
            text = text.replace(typed, "")
        return self._stream.write(scrub(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a live display swaps the stream to keep lines above itself.
        with suppress(OSError):  # such as a log file on a full disk
            sys.stderr.write(record.getMessage() + "\n")


def show_logs() -> None:
    logger = logging.getLogger("edgepest")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def note(message: str) -> None:
    logging.getLogger("edgepest").info("%s", message)


@contextmanager
def on_stop_signals(stop: Callable[[], object]) -> Iterator[None]:
    handlers = {
        number: signal.signal(number, lambda *_: stop()) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
