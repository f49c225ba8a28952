from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from edgepest.cli import options
from edgepest.cli.output import write_json, write_line
from edgepest.cli.progress import progress_bars
from edgepest.cli.terminal import note
from edgepest.core.errors import BadInput


@dataclass(frozen=True)
class _CommonOptions:
    """The options that apply both to models and to a config."""

    backend: str
    precision: str
    target_ms: float | None
    duration_s: float
    is_json: bool
    is_check: bool
    page_path: Path | None


def _reject_options(mode: str, values_by_name: Mapping[str, object]) -> None:
    for name, value in values_by_name.items():
        if value is not None:
            raise BadInput(f"{mode} takes no {name}. Leave one of them out.")


def _prepare_models(output_directory: Path) -> None:
    from edgepest.workflows import bench_models

    with progress_bars() as progress:
        bench_models.prepare(output_directory, progress)
    note(f"Wrote {output_directory}. Carry it to the box and run `edgepest bench {output_directory}`.")


def _bench_models(
    paths: list[Path] | None, frame: str | None, sustain_s: float, common: _CommonOptions
) -> bool:
    """Return whether every row ran and every model met its target."""
    from edgepest.bench.descriptions import describe_model
    from edgepest.bench.frames import DEFAULT_FRAME_SIZE, parse_frame_size
    from edgepest.bench.suite import Bench, choose_best_result, hardware
    from edgepest.cli.bench_output import show_model_results
    from edgepest.web.latency_page import write_latency_page
    from edgepest.workflows import bench_models, bench_page

    frame_size = DEFAULT_FRAME_SIZE if frame is None else parse_frame_size(frame)
    with progress_bars() as progress:
        folders = bench_models.named_models(paths) if paths else bench_models.default_models(progress)
        if common.is_check and not common.target_ms and not any(f.manifest.target_ms for f in folders):
            raise BadInput(
                "--check has nothing to check: only the two papers' models have a target. Give --target-ms."
            )
        suite = Bench(
            common.backend or "auto",
            common.precision or "auto",
            common.target_ms,
            common.duration_s,
            progress,
            sustain_s,
            frame_size=frame_size,
        )
        runs = suite.run_all(folders)
    if common.is_json:
        for results in runs:
            if (manifest := results[0].folder.manifest).purpose != "field":
                note(f"{describe_model(manifest)}.")
            for result in results:
                write_json(result.to_dict())
    else:
        write_line(hardware())
        for results in runs:
            show_model_results(results)
    if common.page_path:
        sections = [bench_page.build_model_section(results) for results in runs]
        write_latency_page(common.page_path, hardware(), sections, suite.failures)
    return not suite.failures and all(choose_best_result(results).passed is not False for results in runs)


def _bench_config(config_path: Path, interval_s: float | None, common: _CommonOptions) -> bool:
    """Return whether the config passed. Exit with 1 if no camera could be measured."""
    from edgepest.bench.suite import hardware
    from edgepest.cli.bench_output import show_device_result
    from edgepest.web.latency_page import write_latency_page
    from edgepest.workflows import bench_config, bench_page
    from edgepest.workflows.box import Box

    box = Box.read(config_path).overridden(
        interval_s=interval_s, target_ms=common.target_ms, backend=common.backend, precision=common.precision
    )
    with ExitStack() as stack:
        with progress_bars() as progress:  # closed first, since redrawing it would count as CPU time
            posts = stack.enter_context(bench_config.open_pipelines(box, progress))
        result = bench_config.measure_device(posts, common.duration_s)
    if common.is_json:
        write_json(result.to_dict())
    else:
        write_line(hardware())
        show_device_result(result)
    if not result.cameras:
        note("No camera could be measured.")
        raise typer.Exit(1)
    if common.page_path:
        section = bench_page.build_device_section(config_path.name, result)
        write_latency_page(common.page_path, hardware(), [section])
    return result.passed


def bench(
    models: options.Models = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Measure a box's cameras, and say how many this device carries."),
    ] = None,
    interval: options.Interval = None,
    frame: Annotated[
        str | None, typer.Option(metavar="WxH", help="The size of the timed frame. [default: 1920x1080]")
    ] = None,
    target_ms: options.TargetMs = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 if a target is missed or a config does not fit.")
    ] = False,
    seconds: Annotated[
        float, typer.Option(metavar="N", callback=options.positive, help="Least time for each measurement.")
    ] = 2,
    sustain: options.Sustain = None,
    prepare: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write timing-only folders of both architectures.")
    ] = None,
    backend: options.Backend = "",
    precision: options.Precision = "",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also plot latency against the targets, as HTML.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Let --out replace a file that bench did not write.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Time models against their latency targets, or a box's cameras against their intervals."""
    from edgepest.web.latency_page import validate_page_path

    if prepare:
        _reject_options(
            "--prepare", {"MODEL": models or None, "--config": config, "--frame": frame, "--out": out}
        )
        _prepare_models(prepare)
        return
    if config:
        _reject_options("--config", {"MODEL": models or None, "--frame": frame, "--sustain": sustain})
    elif interval is not None:
        raise BadInput("--interval applies to the cameras of a config. Give --config FILE too.")
    if out:
        validate_page_path(out, overwrite)
    common = _CommonOptions(backend, precision, target_ms, seconds, json, check, out)
    if config:
        has_passed = _bench_config(config, interval, common)
    else:
        has_passed = _bench_models(models, frame, sustain or 0, common)
    if out:
        note(f"Wrote {out}.")
    if check and not has_passed:
        raise typer.Exit(1)
