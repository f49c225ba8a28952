"""The page over HTTP, and in a real browser."""

import shutil
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
from fleet_rig import GRADES, ask, farm, fill, graded, started
from playwright.sync_api import expect, sync_playwright
from prometheus_client.parser import text_string_to_metric_families
from support import QUICK, edgepest, eventually, leaf, mosaic, need, refusal, write_leaf

import edgepest as package
from edgepest.core import images
from edgepest.fleet.config import PageConfig
from edgepest.runtime.heat_map import with_heat
from edgepest.runtime.store import reviews
from edgepest.runtime.store.reader import opened, stored_readings
from edgepest.runtime.store.writer import Store
from edgepest.web import guard
from edgepest.web.app import serving
from edgepest.web.site import Site

NASTY = "<img src=x onerror=alert(1)>'\"; DROP TABLE readings;--"


@contextmanager
def page_of(store, **site):
    with serving(Site(store, **site), PageConfig(port=0)) as url:
        yield int(url.rstrip("/").rpartition(":")[2])


@pytest.fixture
def store(tmp_path):
    nasty = graded(
        "mild", confidence=0.3, **dict.fromkeys(("box", "camera", "field", "plot", "series"), NASTY)
    )
    return fill(tmp_path / "store", [*farm(), nasty], pictured=True)


@pytest.fixture(scope="module")
def browser():
    need(chromium := shutil.which("chromium"), "chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as launched,
    ):
        yield launched


@pytest.fixture
def phone(browser):
    """A tab that must raise no script error, and ask nothing of another host."""
    with closing(browser.new_page(viewport={"width": 360, "height": 740})) as tab:
        faults = []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("dialog", lambda dialog: faults.append(dialog))
        tab.on(
            "request",
            lambda r: r.url.startswith("http") and "127.0.0.1" not in r.url and faults.append(r.url),
        )
        yield tab
        assert not faults


def fits(tab):
    return tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_fleet_view_ranks_plots_and_lists_visits(phone, store):
    with page_of(store) as port:
        phone.goto(f"http://127.0.0.1:{port}/")
        assert phone.locator("#plots a").all_inner_texts() == [
            "north · B",
            "north · A",
            f"{NASTY} · {NASTY}",
            "south · C",
        ]
        expect(phone.locator("#plots tr").first).to_contain_text("3 of 4")
        assert phone.locator("#visits tr").all_inner_texts() == ["box-3\trow-3: it is no_signal"] and fits(
            phone
        )
        phone.click("#plots a >> nth=2")
        expect(phone.locator("article h2")).to_contain_text(NASTY)
        phone.go_back()
        phone.click("text=north · B")
        assert phone.locator(".grade .badge").all_inner_texts() == ["severe", "severe", "moderate", "mild"]
        phone.click("article h2 a")
        expect(phone.locator("main")).to_contain_text("p50 3.0 ms, within the target of 22 ms per frame")
        assert phone.locator(".trend >> nth=2").locator("rect").count() == 6 and fits(
            phone
        )  # one day is a gap
        assert phone.evaluate("document.querySelector('img').naturalWidth") == 224
    expect(phone.locator("#offline")).to_be_visible(timeout=10_000)


def test_a_dropped_photo_gets_a_grade_and_a_heat_map(phone, store, tmp_path):
    model = package.load("demo")
    with page_of(store, graders={"demo": lambda: model}) as port:
        phone.goto(f"http://127.0.0.1:{port}/grade")
        phone.set_input_files("input", write_leaf(tmp_path / "a.jpg", "severe"))
        expect(phone.locator(".badge")).to_have_text("severe")
        assert phone.locator("meter").count() == 4 and phone.locator("#heat").is_visible() and fits(phone)
        (tmp_path / "wide.jpg").write_bytes(
            images.encode_jpeg(mosaic([leaf("healthy"), leaf("severe")], (448, 224)))
        )
        phone.set_input_files("input", tmp_path / "wide.jpg")
        expect(phone.locator(".marked rect.tone-3")).to_have_attribute("x", "0.503")
        phone.evaluate("""() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["no photo"], "a.jpg"));
            document.dispatchEvent(new DragEvent("drop", {dataTransfer}));
        }""")
        expect(phone.locator("#result")).to_contain_text("cannot be graded")


def test_the_heat_is_on_the_colony():
    picture = leaf("healthy")
    picture[:112, 112:] = max(
        (leaf("severe", n)[56:168, 56:168] for n in range(4)), key=lambda part: part.std()
    )
    model = package.load("demo")
    heat = with_heat(model, picture, model.grade(picture).label)[..., 2] - 0.55 * picture[..., 2]
    assert heat[:112, 112:].mean() > 3 * heat[112:, :112].mean()


def test_a_correction_stands_beside_the_models_grade(phone, store):
    before = list(stored_readings(store))
    with page_of(store) as port:
        phone.goto(f"http://127.0.0.1:{port}/review")
        first = phone.locator("#waiting article").first
        expect(first).to_contain_text("mild 30%")
        first.get_by_role("button", name="severe").click()
        expect(first).to_contain_text("Saved as severe")
        phone.reload()
        expect(phone.locator("#waiting article").first).to_contain_text("60%")
        expect(phone.locator("#reviewed [aria-pressed=true]")).to_have_text("severe")
        with phone.expect_download() as download:
            phone.click(".links a")
        assert download.value.path().stat().st_size > 5000 and fits(phone)
    with opened(store) as connection:
        (review,) = reviews.reviews_in(connection)
    assert (review.label, review.model_label, list(stored_readings(store))) == ("severe", "mild", before)


def test_reviews_outlast_the_quota_and_train_reads_them(tmp_path):
    store = fill(tmp_path / "s", [graded(GRADES[n % 4], camera=str(n)) for n in range(24)], pictured=True)
    for reading in list(stored_readings(store)):
        reviews.correct(store, reading, reading.label)
    with closing(Store(store, 1)) as small:
        for _ in range(3):
            small.add(graded("mild"), b"\xff" * 400_000)
        small.flush()
    with opened(store) as connection:
        assert all((store / reading.evidence).exists() for reading in reviews.waiting(connection, 0, 99))
    assert not next(stored_readings(store)).evidence
    edgepest("reviewed", store, "--out", tmp_path / "a.zip")
    assert (
        "healthy < mild < moderate < severe"
        in edgepest("train", tmp_path / "a.zip", *QUICK, "--out", tmp_path / "m").err
    )
    assert "new file" in refusal("reviewed", store, "--out", tmp_path / "a.zip")


def test_a_camera_is_aimed_live_whatever_its_interval(phone, tmp_path):
    class Snapshots(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(images.encode_jpeg(mosaic([leaf("severe", len(asked))], (896, 448))))

        def log_message(self, *_):
            pass

    asked, config = [], tmp_path / "box.toml"
    with ThreadingHTTPServer(("127.0.0.1", 0), Snapshots) as camera:
        threading.Thread(target=camera.serve_forever, daemon=True).start()
        config.write_text(
            f'model = "demo"\nstore = "s"\ninterval_s = 3600\n[[camera]]\nregion = [0.5, 0, 1, 1]\n'
            f'source = "http://127.0.0.1:{camera.server_port}/"'
        )
        with started("monitor", "--config", config, log=tmp_path / "log") as box:
            eventually(lambda: ask(box.port, "/cameras/1/latest.jpg").status == 200)
            phone.goto(f"http://127.0.0.1:{box.port}/cameras/1")
            expect(phone.locator(".marked rect")).to_have_count(4)
            phone.click("text=Aim and focus")
            expect(phone.locator("#focus")).to_contain_text("passes the frame check", timeout=20_000)
            expect(phone.locator(".region")).to_have_attribute("x", "0.5")
            eventually(lambda: len(asked) > 4)
        camera.shutdown()
    assert len(list(stored_readings(tmp_path / "s"))) == 1


def test_another_site_can_neither_read_nor_change(store):
    change = "/review?" + urlencode({"id": next(stored_readings(store)).id, "label": "mild"})
    with page_of(store) as port:
        assert ask(port, host="rebound.example").status == 403
        assert ask(port, change, "POST", origin="http://other.example").status == 403
        assert "access-control-allow-origin" not in ask(port, change, "OPTIONS").headers
        assert "frame-ancestors 'none'" in ask(port, host="localhost:1").headers["content-security-policy"]
        assert [ask(port, change + more, "POST", x_edgepest="1").status for more in ("", "x")] == [204, 400]
        for path in (
            "/pictures/..%2Freadings.sqlite",
            "/static/../app.py",
            "/cameras/99",
            "/cameras/" + "9" * 30,
        ):
            assert ask(port, path).status == 404
        assert "in use" in refusal("serve", store, "--port", port)


def test_any_other_address_needs_the_token(store, monkeypatch):
    assert guard.token_for("127.0.0.1", store) is guard.token_for("::1", store) is None
    token = guard.token_for("0.0.0.0", store)
    assert token == guard.token_for("box.local", store) and not (store / "page-token").stat().st_mode & 0o77
    monkeypatch.setenv("EDGEPEST_TOKEN", token)
    with page_of(store) as port:
        for path in ("/", "/metrics", "/?token=%C3%A9", f"/{next(stored_readings(store)).evidence}"):
            assert ask(port, path, cookie="edgepest=1").status == 401
        cookie = ask(port, f"/?token={token}").headers["set-cookie"]
        assert token not in cookie and "HttpOnly" in cookie
        assert ask(port, cookie=cookie.partition(";")[0], host="box.local").status == 200
        assert ask(port, "/metrics", authorization=f"Bearer {token}").status == 200
    monkeypatch.setenv("EDGEPEST_TOKEN", "")
    assert "longer" in refusal("serve", store, "--port", 0)


def test_uploads_are_limited(store, monkeypatch):
    model, headers = package.load("demo"), {"x_edgepest": "1", "accept": "application/json"}
    photo = images.encode_jpeg(leaf("severe"))
    with page_of(store, graders={"demo": lambda: model}) as port:
        assert ask(port, "/grade", "POST", photo, **headers).json["label"] == "severe"
        assert ask(port, "/grade", "POST", content_length=str(10**9), **headers).status == 413
        monkeypatch.setattr("edgepest.web.upload.MOST_MB", 0.001)
        assert ask(port, "/grade", "POST", iter([photo[:2000]]), **headers).status == 413


def test_metrics_lapse_with_the_grade(tmp_path):
    old = replace(graded("severe", 7200), camera="old")
    with page_of(fill(tmp_path, [graded("moderate", camera=NASTY), old])) as port:
        families = text_string_to_metric_families(ask(port, "/metrics").text)
        found = {(s.name, s.labels.get("camera")): s.value for family in families for s in family.samples}
    assert (found["edgepest_steady_grade", NASTY], found["edgepest_inference_seconds", NASTY]) == (2, 0.002)
    assert ("edgepest_steady_grade", "old") not in found and found["edgepest_camera_up", "old"] == 0
