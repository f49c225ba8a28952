"""The commands, programs and configs in the manual.

Every command is parsed. They run too, page by page, except that those which train or export run only in the
README, unless EDGEPEST_LONG is set. A camera's address becomes a video, and the broker one of our own.
"""

import re
import shlex
import shutil
from contextlib import ExitStack
from dataclasses import replace
from datetime import date

import pytest
import typer
from fleet_rig import GRADES, Broker, farm, fill, graded
from support import LONG, ROOT, TINY, edgepest, leaf, write_leaf, write_video

from edgepest.cli.app import app
from edgepest.core.settings import read_toml
from edgepest.data.drawn import write_drawn_set
from edgepest.runtime.store import reviews
from edgepest.runtime.store.reader import stored_readings
from edgepest.runtime.store.reviews import Review
from edgepest.training.recipe import find_recipe
from edgepest.workflows.box import LinkedBoxConfig

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ON_OTHER_MACHINES = {"gpu.md", "jetson.md", "results.md", "speed.md"}
SLOW = {"train", "distill", "tune", "ablate", "calibrate", "export", "bench"}
BRIEF = {
    "train": ["--epochs", "1", "--no-gan", "--overwrite"],
    "distill": ["--epochs", "1"],
    "tune": ["--epochs", "1", "--draws", "1"],
    "ablate": ["--epochs", "1", "--rows", "hypest-cnn"],
    "bench": ["--seconds", "0.05"],
    **{name: ["--seconds", "1", "--port", "0"] for name in ("demo", "monitor", "serve", "hub")},
}
NOT_HERE = ("--backend tensorrt", "--check")  # a GPU, and a verdict on this machine's speed


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if found := re.search(r"(?:^|/|-m )edgepest (.*?)(?: > \S+)?$", line):
            yield shlex.split(found[1], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_configs_and_links_are_valid(page, tmp_path):
    group = typer.main.get_command(app)
    for name, *arguments in commands(page):
        assert group.commands[name].make_context(name, arguments).params
    for text in blocks(page, "toml"):
        (file := tmp_path / "a.toml").write_text(text)
        if "base = " in text:
            assert find_recipe(str(file), "hypest-net", False).epochs == 40
        else:
            file.write_text(text if "[[camera]]" in text else f'{text}[[camera]]\nsource = "0"')
            assert read_toml(file, LinkedBoxConfig).camera
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


@pytest.fixture
def desk(tmp_path, monkeypatch, leaves):
    """What the manual supposes that its reader has."""
    monkeypatch.chdir(tmp_path)
    for name, target in (("photos", leaves), ("grades", leaves), ("calibration/thorough.toml", None)):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(target or ROOT / name)
    for number, grade in enumerate(GRADES * 3):
        theirs = {"mild": "light", "severe": "heavy"}.get(grade, grade)
        for folder in ("scouting", "site-photos", f"their-photos/{theirs}"):
            write_leaf(tmp_path / folder / f"{number}.jpg", grade, 1000 + number)
    for name, grade in (("leaf", "mild"), ("other", "severe"), ("a", "mild"), ("b", "severe")):
        write_leaf(tmp_path / f"{name}.jpg", grade, ord(name[0]))
    write_video(tmp_path / "walk.mp4", [leaf("severe", seed) for seed in range(6)])
    return tmp_path


def follow(page, swaps=(), slow=LONG):
    """Returns what the commands printed."""
    printed = []
    for words in commands(page):
        text = re.sub(r"rtsp://\S+( --password-\w+ \S+)?", "walk.mp4", shlex.join(words))
        for old, new in swaps:
            text = text.replace(old, str(new))
        if (slow or words[0] not in SLOW) and not any(part in text for part in NOT_HERE):
            run = edgepest(*shlex.split(text), *BRIEF.get(words[0], ()))
            printed.append(run.out + run.err)
    return "".join(printed)


def test_the_readme_leads_from_photos_to_a_report(desk):
    (desk / "photos").unlink()
    write_drawn_set(desk / "photos", per_grade=40, seed=1)
    quick = f"--model {TINY} --no-pretrained --size 96 --seed 1"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(BRIEF, "train", ["--epochs", "25"])
        patch.setitem(
            BRIEF, "bench", ["--seconds", "0.05", "--backend", "onnxruntime", "--precision", "int8"]
        )
        printed = follow(ROOT / "README.md", [("--minutes 10", quick)], slow=True)
    assert "passed the gate" in printed and "Best: onnxruntime int8" in printed
    assert "1 of 1 plants" in (desk / "week.html").read_text()


def runs(page):
    return blocks(page, "python") or any(LONG or words[0] not in SLOW for words in commands(page))


@pytest.mark.parametrize(
    "page", [p for p in PAGES[1:] if p.name not in ON_OTHER_MACHINES and runs(p)], ids=lambda page: page.name
)
def test_a_page_can_be_followed(page, desk, exported, request):
    text, swaps = (
        page.read_text(),
        [("/media/stick/store", "store"), ("box-07", "box"), ("2027-06-06", date.today())],
    )
    swaps += [("--host 0.0.0.0", "--host 127.0.0.1"), ("--folds 5", "--folds 2")]
    for name in ("aphids", "species"):
        shutil.copytree(exported, desk / "models" / name)
    if "models/counter" in text:
        shutil.copytree(request.getfixturevalue("counter"), desk / "models/counter")
        (desk / "boxes").symlink_to(request.getfixturevalue("boxes"))
        shutil.copy(desk / "boxes/test/3.jpg", desk / "leaf.jpg")
    fill(
        desk / "store",
        [graded(grade, 86_400 * (23 - n), camera="row-3") for n, grade in enumerate(GRADES * 6)],
        pictured=True,
    )
    if page.name == "report.md":
        fill(desk / "hub", (replace(one, task="count", steady_count=60) for one in farm()))
    if page.name == "page.md":
        stored = stored_readings(desk / "store")
        reviews.record(desk / "store", [(Review.of(r, r.label), desk / "store" / r.evidence) for r in stored])
    for table in blocks(page, "csv"):
        (desk / "gradings.csv").write_text(table)
    if page.name == "box-config.md":
        config = re.sub(
            r'"(rtsp:|/srv).*"|password_file.*\n',
            lambda m: '"walk.mp4"' * bool(m[1]),
            blocks(page, "toml")[0],
        )
        (desk / "box.toml").write_text(config.replace("region", "# region"))
        for name in ("model", "species"):
            (desk / name).symlink_to(exported)
    with ExitStack() as stack:
        if page.name == "fleet.md":
            stack.enter_context((broker := Broker(desk)).running())
            swaps.append(("mqtt://127.0.0.1", broker.url))
            (desk / "hub.toml").write_text((ROOT / "runtime/hub.toml").read_text().replace(*swaps[-1]))
        assert follow(page, swaps)
    for program in blocks(page, "python"):
        exec(program, names := {"edgepest": __import__("edgepest")})
        assert names["reading"].label
