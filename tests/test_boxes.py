"""COCO, YOLO and VOC sets."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import edgepest, photos_in, touch

from edgepest.core.counting import Counting
from edgepest.core.errors import BadInput

COUNTS = {"train/a": 0, "train/b": 5, "train/c": 6, "val/a": 21}
EXPECTED = [
    ("a", "healthy", "train"),
    ("b", "mild", "train"),
    ("c", "moderate", "train"),
    ("a", "severe", "val"),
]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def coco(counts, **mark):
    return json.dumps(
        {
            "images": [{"id": n, "file_name": f"{name}.jpg"} for n, name in enumerate(counts)],
            "annotations": [
                {"image_id": n, "category_id": 1, **(mark or {"bbox": [1, 2, 8, 8]})}
                for n, count in enumerate(counts.values())
                for _ in range(count)
            ],
            "categories": [{"id": 0, "name": "unused"}, {"id": 1, "name": "aphid"}],
        }
    )


def voc(*names):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>9.5</xmax><ymax>10</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in names)
    return f'<?xml version="1.0"?><annotation><filename>old.jpg</filename>{objects}</annotation>'


def as_roboflow(root):
    touch(root, *(f"{name}.jpg" for name in COUNTS))
    write(root / "train/_annotations.coco.json", coco({"a": 0, "b": 5, "c": 6}))
    write(root / "val/_annotations.coco.json", coco({"a": 21}, keypoints=[3, 4, 2]))


def as_coco_2017(root):
    touch(root, *(f"{name.replace('/', '2017/')}.jpg" for name in COUNTS))
    write(root / "annotations/instances_train2017.json", coco({"a": 0, "b": 5, "c": 6}))
    write(root / "annotations/instances_val2017.json", coco({"a": 21}))


def as_yolo(root):
    touch(root, *(f"images/{name}.JPG" for name in COUNTS), "data.yaml", "images/unlabelled/z.jpg")
    write(root / "classes.txt", "aphid\n")
    for name, count in COUNTS.items():
        if count:
            write(
                root / f"labels/{name}.txt",
                "0 0.5 0.5 0.01 0.01\r\n" * (count - 1) + "0 .1 .1 .2 .1 .2 .2\n\n",
            )


def as_voc(root):
    for name, count in COUNTS.items():
        touch(root, f"{name}.jpg")
        write(root / f"{name}.xml", voc(*["aphid"] * count))


@pytest.mark.parametrize("arrange", [as_roboflow, as_coco_2017, as_yolo, as_voc])
def test_each_layout_gives_the_same_grades(tmp_path, arrange):
    arrange(tmp_path)
    assert [(photo.path.stem, photo.label, photo.split) for photo in photos_in(tmp_path)] == EXPECTED


def test_voc_lists_categories_and_limits(tmp_path):
    touch(tmp_path, "JPEGImages/a.jpg", "JPEGImages/b.jpg", "JPEGImages/unlabelled.jpg")
    write(tmp_path / "Annotations/a.xml", voc("aphid", "Aphid", "ladybird"))
    write(tmp_path / "Annotations/b.xml", voc("ladybird"))
    write(tmp_path / "ImageSets/Main/test.txt", "b\n")
    with pytest.raises(BadInput, match=r"aphid \(2\), ladybird \(2\).*--count"):
        photos_in(tmp_path)
    photos = photos_in(tmp_path, counting=Counting(limits=[1, 50], category="aphid"))
    assert [(photo.label, len(photo.boxes), photo.split) for photo in photos] == [
        ("1-49", 2, None),
        ("0", 0, "test"),
    ]


def test_grade_folders_win_over_boxes_beside_the_photos(tmp_path):
    for name in ("mild/a", "severe/b"):
        touch(tmp_path, f"{name}.jpg")
        write(tmp_path / f"{name}.xml", voc())
    assert [photo.label for photo in photos_in(tmp_path)] == ["mild", "severe"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 0.5 0.5 0.1 0.1\n0 120 80 8 8", r"a\.txt, line 2"),
        ("a.xml", voc("aphid")[:-9], "cut off"),
        ("b.xml", voc("aphid"), "no photo"),
        ("set.json", coco({"a": 2})[:-20], "cut off"),
        ("set.json", coco({"gone": 2}), "no file gone.jpg"),
        ("set.json", coco({"a": 1}, bbox=[1, 1, 9, 9], iscrowd=1), "crowd"),
    ],
)
def test_bad_annotations_name_their_fault(tmp_path, name, text, message):
    touch(tmp_path, "a.jpg")
    write(tmp_path / name, text)
    with pytest.raises(BadInput, match=message):
        photos_in(tmp_path)


@given(
    kind=st.sampled_from(["txt", "xml", "json"]),
    at=st.integers(0, 200),
    noise=st.text('0.e-"<[{,\n', max_size=3),
)
def test_damaged_annotations_are_read_or_refused(tmp_path_factory, kind, at, noise):
    root = tmp_path_factory.mktemp("boxes")
    text = {"txt": "0 0.5 0.5 0.1 0.1\n" * 9, "xml": voc("aphid"), "json": coco({"a": 1})}[kind]
    touch(root, "a.jpg")
    write(root / f"a.{kind}", text[:at] + noise + text[at + 1 :])
    try:
        assert photos_in(root)[0].path.name == "a.jpg"
    except BadInput as error:
        assert str(root) in str(error)


def test_the_real_boxes_are_counted(real_data):
    counts = [len(photo.boxes) for photo in photos_in(real_data / "aphid-photos")]
    assert (len(counts), min(counts), max(counts)) == (187, 1, 184)
    (found,) = edgepest("check", real_data / "aphid-photos", "--limits", "10,50", "--json").rows
    assert found["labels"] == ["0-9", "10-49", "50+"] and sum(found["splits"]["test"].values()) == 52
