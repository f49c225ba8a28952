"""Every interface gives the same latency verdict for the same readings."""

import json
import re
from dataclasses import replace

import pytest
from fleet_rig import fault, fill, graded
from prometheus_client.parser import text_string_to_metric_families
from support import edgepest
from test_page import ask, page_of

from edgepest.cli.live_view import LiveView
from edgepest.fleet.messages import Sent

PAPER_MODEL = "aphid-resnetswin@0123456789ab"
TILED_TIMING = {"tiles": 32, "inference_ms": 160.0, "latency_ms": 181.0, "model": PAPER_MODEL}
"""5 ms per model input."""


def get_page_text(port, path):
    return " ".join(re.sub(r"<[^>]+>", "", ask(port, path).text).replace("&#39;", "'").split())


def get_metrics(port):
    families = text_string_to_metric_families(ask(port, "/metrics").text)
    return {sample.name: sample.value for family in families for sample in family.samples}


@pytest.mark.parametrize(
    ("target_ms", "stored_scope", "expected_scope", "expected_verdict", "expected_text"),
    [
        (14, "input", "input", True, "p50 5.0 ms, within the paper's 14 ms per model input"),
        (14, "frame", "frame", False, "p50 181.0 ms, over the target of 14 ms per frame"),
        (181, "frame", "frame", True, "p50 181.0 ms, within the target of 181 ms per frame"),
        (14, None, "input", True, "p50 5.0 ms, within the paper's 14 ms per model input"),
        (22, None, "frame", False, "p50 181.0 ms, over the target of 22 ms per frame"),
    ],
)
def test_interfaces_agree_on_the_verdict(
    tmp_path, capsys, target_ms, stored_scope, expected_scope, expected_verdict, expected_text
):
    reading = graded("mild", **TILED_TIMING, target_ms=target_ms, target_scope=stored_scope)
    store = fill(tmp_path, [reading])

    LiveView(json=False).show(reading)
    assert expected_text in capsys.readouterr().out.lower()

    assert expected_text in edgepest("readings", store, "--summary").out.lower()
    [summary] = edgepest("readings", store, "--summary", "--json").rows
    assert (summary["within_target"], summary["target_scope"]) == (expected_verdict, expected_scope)
    assert (summary["p50_ms"], summary["end_to_end_p50_ms"], summary["target_ms"]) == (5, 181, target_ms)

    with page_of(store) as port:
        assert expected_text in get_page_text(port, "/")
        assert expected_text in get_page_text(port, "/cameras/1")
        metrics = get_metrics(port)
    target_metric = "latency" if expected_scope == "frame" else "inference"
    target_metrics = {name: value for name, value in metrics.items() if name.endswith("_target_seconds")}
    assert target_metrics == {f"edgepest_{target_metric}_target_seconds": target_ms / 1000}
    assert metrics["edgepest_within_target"] == expected_verdict


@pytest.mark.parametrize(("options", "expected"), [((), (22, "input")), (("--target-ms", 22), (22, "frame"))])
def test_monitor_stores_the_scope_of_its_target(video, tmp_path, options, expected):
    edgepest("monitor", "demo", video, "--store", tmp_path / "store", *options)
    rows = edgepest("readings", tmp_path / "store", "--json").rows
    assert {(row["target_ms"], row["target_scope"]) for row in rows} == {expected}


def test_monitor_keeps_each_cameras_latency_separate(capsys):
    view, target = LiveView(json=False), {"target_ms": 100, "target_scope": "frame"}
    for camera, latency_ms in [("small", 10.0)] * 5 + [("large", 400.0)]:
        view.show(graded("mild", camera=camera, latency_ms=latency_ms, **target))
    assert capsys.readouterr().out.endswith("frame p50 400.0 ms, OVER the target of 100 ms per frame\n")
    assert ["OVER" in line for line in view.describe_latencies()] == [False, True]


@pytest.mark.parametrize("change", [{"model": "counter@ba9876543210"}, {"backend": "openvino"}])
def test_page_shows_only_the_current_models_latency(tmp_path, change):
    target = {"target_ms": 100, "target_scope": "frame"}
    earlier = [graded("mild", 60 - index, latency_ms=10.0, **target) for index in range(9)]
    later = [graded("mild", 5, latency_ms=400.0, **target, **change), fault("dark", **target, **change)]
    with page_of(fill(tmp_path, earlier + later)) as port:
        for path in ("/", "/cameras/1"):
            assert "p50 400.0 ms, over the target of 100 ms per frame" in get_page_text(port, path)


def test_summary_drops_a_target_that_was_removed(tmp_path):
    store = fill(tmp_path, [graded("mild", 5, target_ms=1), graded("mild", target_ms=None)])
    [summary] = edgepest("readings", store, "--summary", "--json").rows
    assert (summary["target_ms"], summary["within_target"]) == (None, None)


def test_hub_accepts_a_reading_with_or_without_target_scope():
    reading = graded("mild", target_scope="frame")
    fields = reading.to_dict()
    assert Sent.model_validate_json(json.dumps(fields)).root == reading
    del fields["target_scope"]
    assert Sent.model_validate_json(json.dumps(fields)).root == replace(reading, target_scope=None)
