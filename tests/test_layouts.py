"""Sets that say what their splits and groups are in less usual ways."""

import datetime
import json

import openpyxl
import pytest
from support import photos_in

from edgepest.core.counting import Counting
from edgepest.core.errors import BadInput
from edgepest.core.labels import grade_order

BOX = "0 .5 .5 .1 .1\n"
VOC = "<annotation></annotation>"
YOLO = {"images/a/1.jpg": "", "images/b/1.jpg": "", "labels/a/1.txt": BOX, "labels/b/1.txt": BOX}


def made(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize(
    "files",
    [
        {"train_set/mild/a.jpg": "", "Test Set/mild/b.jpg": ""},
        {"训练集/轻度/a.jpg": "", "测试集/轻度/b.jpg": ""},
        {"train/a.jpg": "", "test/b.jpg": "", "labels.csv": "path,label\ntrain/a.jpg,0\ntest/b.jpg,1"},
        {"a.jpg": "", "b.jpg": "", "labels.csv": "path,label,partition\na.jpg,0,train\nb.jpg,1,test"},
        YOLO | {"data.yaml": "train: D:\\set\\images\\a\ntest: [../images/b]\nnames: [aphid]"},
        YOLO | {"train.txt": "images/a/1.jpg", "test.txt": "/home/li/images/b/1.jpg"},
        YOLO | {"autosplit_train.txt": "./images/a/1.jpg", "autosplit_test.txt": "./images/b/1.jpg"},
        {"a.1.jpg": "", "a.jpg": "", "a.1.xml": VOC, "a.xml": VOC}
        | {"ImageSets/train.txt": "a.1", "ImageSets/test.txt": "a"},
    ],
)
def test_a_test_photo_is_never_taken_for_training(tmp_path, files):
    assert sorted(photo.split for photo in photos_in(made(tmp_path, files))) == ["test", "train"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": "", "labels.csv": "path,species,severity\na.jpg,aphid,1"}, "more than one column"),
        ({"a.jpg": "", "labels.csv": "filename,class,xmin\na.jpg,aphid,1"}, "a row for each box"),
        ({"a.jpg": "", "labels.csv": "path,label\na.jpg,NA"}, "line 2, has no label"),
        ({f"{site}/{grade}/a.jpg": "" for site in "AB" for grade in ("mild", "severe")}, "inside A, B"),
        (YOLO | {"labels/a/2.jpg.txt": BOX, "images/a/2.jpg": ""}, "no photo of the same name"),
        (YOLO | {"data.yaml": "names: [aphid"}, "not valid YAML"),
        (
            {"a.json": json.dumps({"images": [{"id": 1, "file_name": n} for n in "ab"], "annotations": []})}
            | {"a.jpg": ""},
            "two images one id",
        ),
    ],
)
def test_a_doubtful_set_is_refused(tmp_path, files, message):
    with pytest.raises(BadInput, match=message):
        photos_in(made(tmp_path, files))


def test_yolo_categories_have_their_names(tmp_path):
    made(tmp_path, YOLO | {"labels/b/1.txt": "1" + BOX[1:], "set.yml": "names: {0: aphid, 1: ladybird}"})
    assert [p.label for p in photos_in(tmp_path, counting=Counting(category="Aphid"))] == ["mild", "healthy"]


def test_roboflows_copies_in_wrapped_class_folders_are_one_group(tmp_path):
    names = [f"set/{label}/1_jpg.rf.{n:016}.jpg" for n, label in enumerate(["mild", "mild", "severe"])]
    one, copy, other = photos_in(made(tmp_path, dict.fromkeys(names, "")))
    assert one.group == copy.group != other.group and other.label == "severe"


def test_merged_cells_and_a_day_as_the_group(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["path", "label", "group", "split"], ["a", 0, datetime.date(2026, 5, 1), "test"], ["b", 1]):
        sheet.append(row)
    sheet.merge_cells("C2:C3")
    sheet.merge_cells("D2:D3")
    book.save(made(tmp_path, {"a.jpg": "", "b.jpg": ""}) / "labels.xlsx")
    assert [(photo.group, photo.split) for photo in photos_in(tmp_path)] == [("2026-05-01", "test")] * 2


def test_steps_are_never_silently_unordered():
    assert grade_order(["21+", "1-5", "healthy", "6-20"]) == ["healthy", "1-5", "6-20", "21+"]
    for labels in (["Grade I", "Grade II"], ["G0", "G1", "G2"], ["一级", "二级", "三级"]):
        with pytest.raises(BadInput, match="--grades"):
            grade_order(labels)
