"""Failures that a user can act on. Each message names the file or value, and the next step."""

from typing import Literal


class EdgepestError(Exception):
    """Base of every expected failure."""


class BadInput(EdgepestError):
    """A path, file or setting cannot be used."""


class DamagedModel(BadInput):
    """A model folder does not match its manifest."""

    def __str__(self) -> str:
        folder, fault = self.args  # left as they were given, so that it can be raised across processes
        return f"The model folder {folder} is damaged: {fault}. Copy it again from its source."


class Unreadable(BadInput):
    """A photo or video cannot be decoded. The message says why and leaves naming the file to the caller."""

    status: Literal["unreadable", "corrupt"] = "unreadable"


class Corrupt(Unreadable):
    """A photo decodes, but not to the picture that was taken."""

    status = "corrupt"


class ImageTooLargeError(Unreadable):
    """An image is over a limit or does not fit in memory, so waiting for the rest of its file cannot help."""


class BackendUnavailable(BadInput):
    """A back end cannot run a graph on this machine, or runs it wrongly."""


class GateFailed(EdgepestError):
    """A graph does not answer like its checkpoint."""
