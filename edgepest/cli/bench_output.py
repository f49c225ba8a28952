"""The text that `bench` prints."""

from collections.abc import Sequence

from rich.table import Column, Table

from edgepest.bench import descriptions
from edgepest.bench.descriptions import VERDICTS, format_ms
from edgepest.bench.device_result import DeviceResult
from edgepest.bench.suite import Result, choose_best_result
from edgepest.cli.output import show_table, write_line


def show_model_results(results: Sequence[Result]) -> None:
    best = choose_best_result(results)
    write_line("")
    write_line(descriptions.describe_model(best.folder.manifest))
    headings = ("p50", "p90", "p99", "first", "frame", "MB", "×eager", "target")
    columns = (Column(heading, justify="right") for heading in headings)
    table = Table("times in ms", *columns, box=None, pad_edge=False)
    for result in results:
        timing = result.timing
        times_ms = (
            timing.p50_ms,
            timing.p90_ms,
            timing.p99_ms,
            timing.first_call_ms,
            timing.end_to_end_p50_ms,
        )
        table.add_row(
            str(result.variant),
            *map(format_ms, times_ms),
            f"{timing.memory_mb:.0f}",
            f"{result.speedup:.1f}" if result.speedup else "",
            VERDICTS[result.passed],
        )
    show_table(table)
    for result in results:
        if details := descriptions.describe_details(result):
            write_line(f"{result.variant}: {details}.")
    for line in descriptions.describe_best_result(best):
        write_line(line)


def show_device_result(result: DeviceResult) -> None:
    for cost in result.cameras:
        write_line("")
        write_line(descriptions.describe_camera(cost))
        write_line(
            f"  Alone, a frame takes {format_ms(cost.total_ms)} ms: decoding {format_ms(cost.decode_ms)}, "
            f"checks and resizing {format_ms(cost.processing_ms)}, model {format_ms(cost.model_ms)}."
        )
        write_line(
            f"  It holds {cost.memory_mb:.0f} MB, and {cost.receive_cores:.1%} of a core between frames."
        )
        for model in cost.models:
            write_line(f"  {descriptions.describe_model_latency(model)}")
    write_line("")
    for line in descriptions.describe_device_result(result):
        write_line(line)
