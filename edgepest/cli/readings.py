import re
import sys
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Annotated

import typer

from edgepest.cli import options
from edgepest.cli.output import ReadingWriter, RecordWriter, write_geojson, write_line
from edgepest.cli.terminal import note
from edgepest.core.errors import BadInput

if TYPE_CHECKING:
    from edgepest.runtime.store.summary import CameraSummary

_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_WHEN = "A date or time, in UTC unless it has an offset, or an age such as 12h or 7d."


def _moment(text: str | None, whole_day: bool = False) -> datetime | None:
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhdw])", text := text.strip()):
            return datetime.now(timezone.utc) - timedelta(seconds=float(age[1]) * _UNITS_S[age[2]])
        moment = datetime.fromisoformat(re.sub(r"[zZ]$", "+00:00", text))
        moment += timedelta(days=whole_day and len(text) <= len("2027-06-01"))
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        raise BadInput(
            f"'{text}' is not a time. Write it like 2027-06-01, 2027-06-01T08:00+08:00 or 12h."
        ) from None


def _show(summaries: Sequence["CameraSummary"]) -> None:
    for one in summaries:
        write_line(f"{one.box} {one.camera}, by {one.model}: steady grade {one.steady_label or 'none now'}")
        doubt = f"; {one.untrusted_times} by a clock that was not set" if one.untrusted_times else ""
        write_line(f"  {one.readings} readings from {one.first} to {one.last}{doubt}")
        shares = (f"{status} {count / one.readings:.1%}" for status, count in one.statuses.items())
        write_line(f"  coverage: {', '.join(shares)}")
        if latency := one.latency:
            frame_p50 = f"p50 {latency.frame_p50_ms:.1f} ms{latency.describe_verdict('frame')}"
            input_p50 = f"p50 {latency.input_p50_ms:.1f} ms{latency.describe_verdict('input')}"
            write_line(f"  whole frame: {frame_p50}; p99 {latency.frame_p99_ms:.1f} ms")
            write_line(f"  one model input: {input_p50}; p99 {latency.input_p99_ms:.1f} ms")


def readings(
    store: options.Store,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=_WHEN)] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="The same. A date includes its day.")
    ] = None,
    camera: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this one; may repeat.")
    ] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Coverage and latency for each camera.")] = False,
    json: options.Json = False,
    csv: options.Csv = False,
    geojson: Annotated[bool, typer.Option("--geojson", help="Write one GeoJSON collection.")] = False,
) -> None:
    """Print stored readings, oldest first, or a summary of them."""
    from edgepest.runtime.store import reader
    from edgepest.runtime.store.summary import summarise

    style = options.output_format(json, csv)
    if geojson and (json or csv or summary):
        raise BadInput("--geojson cannot go with --json, --csv or --summary. Choose one.")
    selection = reader.Selection(_moment(since), _moment(until, whole_day=True), camera or ())
    if selection.since and selection.until and selection.since >= selection.until:
        raise BadInput("--since is not before --until. Swap them.")
    reader.require_cameras(store, selection.cameras)
    if geojson:
        count = write_geojson((one.to_dict() for one in reader.stored_readings(store, selection)), sys.stdout)
    elif summary:
        count, records = len(summaries := summarise(store, selection)), RecordWriter(style)
        if style == "text":
            _show(summaries)
        for one in summaries if style != "text" else ():
            records.write_record(one.to_dict())
    else:
        count, writer = 0, ReadingWriter(style)
        for reading in reader.stored_readings(store, selection):
            writer.write(reading)
            count += 1
    if not count:
        note(f"{store} holds no readings {'in that time' if since or until else 'yet'}.")
