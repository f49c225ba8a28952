import csv
import json
from datetime import date, timedelta

from fleet_rig import farm, fill, graded
from support import edgepest, monitoring, refusal, write_leaf


def test_a_fields_week(tmp_path):
    lost = graded("severe", 20 * 86_400, field="north", plot="A", camera="=1+1<i>")
    store, out = fill(tmp_path / "store", [lost, *farm()], pictured=True), tmp_path / "out/week.html"
    assert "'north', 'south'" in refusal("report", store, "--out", out)
    edgepest("report", store, "--out", out, "--field", "north")
    page = out.read_text()
    assert "4 of 8 plants (50%)" in page and "22% to 78%" in page and "8 of 9 cameras" in page
    assert "Coverage: 76%" in page and page.count("data:image/jpeg") == 4 and "http" not in page
    rows = list(csv.DictReader(out.with_suffix(".csv").open(encoding="utf-8-sig")))
    assert (rows[0]["camera"], rows[0]["grade"], rows[0]["days_seen"]) == ("'=1+1<i>", "", "0")
    assert [row["grade"] for row in rows if row["plot"] == "B"] == ["severe", "moderate", "severe", "mild"]
    features = json.loads(out.with_suffix(".geojson").read_text())["features"]
    assert (features[0]["geometry"], features[1]["geometry"]["coordinates"]) == (None, [102.5, 24.3])

    edgepest("report", store, "--out", out, "--field", "north", "--threshold", "severe")
    assert "2 of 8 plants" in out.read_text()
    edgepest("report", store, "--out", out, "--field", "north", "--ending", date.today() - timedelta(days=18))
    assert "1 of 1 plants" in out.read_text() and "=1+1&lt;i&gt;" in out.read_text()


def test_bad_input_loses_nothing(tmp_path):
    store, out = fill(tmp_path / "store", [graded("mild")]), ("--out", tmp_path / "a.html")
    assert "not a date" in refusal("report", store, *out, "--ending", "6/1")
    assert "no model counts" in refusal("report", store, *out, "--threshold", 50)
    assert ".html" in refusal("report", store, "--out", tmp_path / "a.pdf")
    assert "no readings" in refusal("report", fill(tmp_path / "empty", []), *out)
    (tmp_path / "a.csv").write_text("mine")
    assert "would replace" in refusal("report", store, *out) and (tmp_path / "a.csv").read_text() == "mine"
    (tmp_path / "a.html").write_text("mine too")
    assert "a.html" in refusal("report", store, *out)


def test_a_renamed_moved_or_remodelled_camera_is_one_plant_and_keeps_its_past(tmp_path):
    old = [graded("severe", days * 86_400, field="north", series="v1") for days in (10, 3)]
    store, out = fill(tmp_path / "store", old), ("--out", tmp_path / "a.html")
    for number in range(4):
        write_leaf(tmp_path / f"in/{number}.jpg", "healthy", number)
    config = 'model = "demo"\nstore = "store"\nfield = "north"\nflush_s = 0\n[[camera]]\nsource = "in/"'
    (tmp_path / "box.toml").write_text(config)
    with monitoring("--config", tmp_path / "box.toml") as monitor:
        monitor.until(steady_label="healthy")
    edgepest("report", store, *out)
    assert "0 of 1 plants" in out[1].read_text() and "1 of 1 cameras" in out[1].read_text()
    edgepest("report", store, *out, "--ending", date.today() - timedelta(days=7))
    assert "1 of 1 plants" in out[1].read_text() and "1 of 1 cameras" in out[1].read_text()


def test_a_past_week_keeps_the_labels_of_its_own_model(tmp_path):
    now = graded("0", probabilities={"0": 0.9, "1-49": 0.1, "50+": 0.0})
    store, out = fill(tmp_path / "store", [graded("severe", 10 * 86_400), now]), tmp_path / "a.html"
    for threshold in ((), ("--threshold", "severe")):
        edgepest("report", store, "--out", out, "--ending", date.today() - timedelta(days=8), *threshold)
        assert "1 of 1 plants" in out.read_text()
