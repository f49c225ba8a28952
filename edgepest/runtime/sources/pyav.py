"""Differences between PyAV releases. Python 3.10, and so JetPack 6, gets release 17."""

from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    import av


def get_pyav_version() -> int:
    import av  # slow to import, and still images do not need it

    return int(av.__version__.partition(".")[0])


def open_container(
    source: Any,
    options: dict[str, str],
    timeouts_s: tuple[float, float] | None = None,
    format_name: str | None = None,
) -> "av.container.InputContainer":
    """Open a URL or a file object. `timeouts_s` are for opening and for each packet."""
    import av

    # Before release 19, a title in a Chinese camera's encoding would raise.
    keywords: dict[str, Any] = {} if get_pyav_version() >= 19 else {"metadata_errors": "ignore"}
    container = av.open(source, "r", format=format_name, options=options, timeout=timeouts_s, **keywords)
    return cast(av.container.InputContainer, container)
