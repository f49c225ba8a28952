import datetime
import io
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import photos_in, touch

from edgepest.core.errors import BadInput
from edgepest.core.labels import grade_order
from edgepest.data.read import read_frames


def summary(photos):
    return [(photo.path.name, photo.label, photo.split) for photo in photos]


@pytest.mark.parametrize("wrapper", ["", "unzipped/"])
def test_class_folders_with_splits_and_litter(tmp_path, wrapper):
    names = ["Train/mild/a.JPG", "Validation/Mild/b.png", "test/severe/deep/c.jpg", "Train/mild/._a.jpg"]
    names += ["Train/.ipynb_checkpoints/x.jpg", "__MACOSX/Train/mild/a.jpg", "Train/mild/Thumbs.db"]
    touch(tmp_path, *(wrapper + name for name in names), wrapper + "Train/mild/d.jpg")
    assert sorted(summary(photos_in(tmp_path))) == [
        ("a.JPG", "mild", "train"),
        ("b.png", "mild", "val"),
        ("c.jpg", "severe", "test"),
        ("d.jpg", "mild", "train"),
    ]


def test_splits_inside_class_folders_keep_test_photos_apart(tmp_path):
    touch(tmp_path, "mild/train/a.jpg", "mild/test/b.jpg", "severe/train/c.jpg")
    assert ("b.jpg", "mild", "test") in summary(photos_in(tmp_path))


def test_a_photo_with_no_label_is_named(tmp_path):
    touch(tmp_path, "mild/a.jpg", "stray.jpg")
    with pytest.raises(BadInput, match=r"stray\.jpg has no label"):
        photos_in(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split\nim/a.jpg,0,train\nim/b.jpg,2,test\n",
        "\ufeffPath;Label;Split\r\nim\\a.jpg;0;Train\r\n;;\r\nim/b.jpg;2,0;TEST\r\n",
        "Survey 2026\n\nsplit\tnote\tFile name\tgrade\ntrain\tx\t im/a.jpg \t0\ntest\t\tim/b.jpg\t2.0",
        'sep=,\n"path", "label", "split"\n"im/a.jpg", "0", "train"\n"im/b.jpg", "2", "test"\n\n',
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    touch(tmp_path, "im/a.jpg", "im/b.jpg")
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert summary(photos_in(tmp_path)) == [("a.jpg", "0", "train"), ("b.jpg", "2", "test")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.jpg,mild\n", "no row of headings"),
        (b"path,label\na.jpg,\n", "line 2, has no label"),
        (b"path,label\ngone.jpg,mild\n", "line 2: there is no file gone.jpg"),
        (b"path,label,split\na.jpg,mild,holdout\n", "'holdout' is not a split"),
        (b"path,label\n", "lists no photos"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, content, message):
    touch(tmp_path, "a.jpg")
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        photos_in(tmp_path / "t.csv")


@given(content=st.binary(max_size=60) | st.text(',;"\n\r\0a.jpg', max_size=40).map(str.encode))
def test_any_table_is_read_or_refused(tmp_path_factory, content):
    folder = tmp_path_factory.mktemp("table")
    touch(folder, "a.jpg")
    (folder / "t.csv").write_bytes(b"path,label\n" + content)
    try:
        assert {photo.path.name for photo in photos_in(folder / "t.csv")} == {"a.jpg"}
    except BadInput as error:
        assert "t.csv" in str(error)


@pytest.mark.parametrize("pattern", [r"^Y\d+", r"(Y\d+)_\d", r"^([^_]+)_"])
def test_groups_cross_class_folders(tmp_path, pattern):
    touch(tmp_path, "mild/Y1_0.jpg", "severe/Y1_1.jpg", "severe/Y2_0.jpg")
    assert [photo.group for photo in photos_in(tmp_path, pattern)] == ["Y1", "Y1", "Y2"]


@pytest.mark.parametrize(("pattern", "message"), [("(", "not a regular"), ("Y1", "does not match b/Z.jpg")])
def test_a_bad_group_pattern_is_refused(tmp_path, pattern, message):
    touch(tmp_path, "a/Y1.jpg", "b/Z.jpg")
    with pytest.raises(BadInput, match=message):
        photos_in(tmp_path, pattern)


@pytest.mark.parametrize(
    "order",
    [
        ["healthy", "mild", "moderate", "severe"],
        ["None", "Light", "Medium", "Heavy"],
        ["no_aphids", "low infestation", "high infestation", "very_high"],
        ["0", "1", "2", "10"],
        ["grade 1", "grade 3", "grade 11"],
        ["<5", "5-20", ">20"],
        ["0", "0.25", "0.5", "1"],
        ["0%", "<1%", "1-5%", "5-25%", "25%+"],
        ["-1", "0", "1"],
        ["grade-1", "grade-2", "grade-3"],
        ["healthy", "aphids"],
        ["健康", "轻度", "中度", "重度"],
    ],
)
def test_grade_order_is_recognised(order):
    assert grade_order(sorted(order)) == grade_order(order[::-1]) == order


def test_species_have_no_order_and_a_doubtful_order_is_asked_for():
    assert grade_order(["rice bug", "planthopper", "healthy"]) is None
    with pytest.raises(BadInput, match="--grades"):
        grade_order(["healthy", "mild", "bad", "severe"])


def test_a_test_folder_given_alone_is_still_test(tmp_path):
    touch(tmp_path, "set/train/mild/a.jpg", "set/test/mild/b.jpg", "test/mild/c.jpg", "test/severe/d.jpg")
    assert {photo.split for photo in photos_in(tmp_path / "set/test")} == {"test"}
    assert {photo.split for photo in read_frames(tmp_path / "set/test/mild")} == {"test"}
    assert [photo.split for photo in read_frames(tmp_path / "set")] == ["test", None]
    assert {photo.split for photo in photos_in(tmp_path / "test")} == {None}


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("gbk", ["健康", "重度"]),
        ("gbk", ["稻飞虱", "二化螟"]),
        ("utf-16", ["健康", "重度"]),
        ("utf-8", ["健康", "重度"]),
        ("utf-8", ["léger", "sévère"]),
        ("cp1252", ["léger", "sévère"]),
        ("cp1252", ["mäßig", "gesund"]),
    ],
)
def test_a_table_in_a_spreadsheets_own_encoding(tmp_path, encoding, labels):
    touch(tmp_path, "a.jpg", "b.jpg")
    (tmp_path / "t.csv").write_bytes(
        "path,label\r\na.jpg,{}\r\nb.jpg,{}\r\n".format(*labels).encode(encoding)
    )
    assert [photo.label for photo in photos_in(tmp_path / "t.csv")] == labels


def write_book(path, *sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_a_workbook_with_a_title_numbers_and_notes(tmp_path):
    touch(tmp_path, "照片/1.JPG", "照片/叶 2.jpg", "~$labels.xlsx")
    rows = [["Survey"], [], [None, "Image", "Grade"], [None, 1, 0], [None, "D:\\work\\照片\\叶 2.JPG", 2.0]]
    write_book(tmp_path / "Labels.xlsx", [["Read me"]], rows)
    assert summary(photos_in(tmp_path)) == [("1.JPG", "0", None), ("叶 2.jpg", "2", None)]
    write_book(tmp_path / "Labels.xlsx", [["path", "label"], ["1.JPG", datetime.date(2026, 1, 5)]])
    with pytest.raises(BadInput, match=r"line 2: .* into a date"):
        photos_in(tmp_path)
    write_book(tmp_path / "Labels.xlsx", rows, rows)
    with pytest.raises(BadInput, match="2 sheets"):
        photos_in(tmp_path)
    (tmp_path / "Labels.xlsx").write_text("not a workbook")
    with pytest.raises(BadInput, match="as a workbook"):
        photos_in(tmp_path)


@pytest.mark.parametrize(("name", "message"), [("a.jpg", "could be"), ("val/a.jpg", "there is no file")])
def test_a_name_is_never_matched_by_guessing(tmp_path, name, message):
    touch(tmp_path, "train/a.jpg", "test/a.jpg")
    (tmp_path / "t.csv").write_text(f"path,label\n{name},mild\n")
    with pytest.raises(BadInput, match=message):
        photos_in(tmp_path / "t.csv")


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_a_zip_from_windows_or_macos(tmp_path, encoding):
    names = ["烟叶/Train/健康/a.JPG", "烟叶/Validation/重度/叶.jpg", "__MACOSX/烟叶/Train/健康/._a.JPG"]
    stand_ins = [str(n) * len(name.encode(encoding)) for n, name in enumerate(names)]
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in stand_ins:  # Python would mark any other name as UTF-8, and they do not
            archive.writestr(name, "photo")
    content = buffer.getvalue()
    for name, stand_in in zip(names, stand_ins, strict=True):
        content = content.replace(stand_in.encode(), name.encode(encoding))
    (tmp_path / "set.ZIP").write_bytes(content)
    assert summary(photos_in(tmp_path / "set.ZIP")) == [("a.JPG", "健康", "train"), ("叶.jpg", "重度", "val")]
    (tmp_path / "set.ZIP").write_bytes(content[:-30])
    with pytest.raises(BadInput, match="cut off"):
        photos_in(tmp_path / "set.ZIP")


def test_a_zip_with_a_table_writes_nothing_outside_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("set/grades.csv", "file,grade\na.jpg,mild\n")
        for name in ("set/im/a.jpg", "../b.jpg", "set/../../c.jpg"):
            archive.writestr(name, "photo")
    (photo,) = photos_in(tmp_path / "set.zip")
    assert (
        photo.label == "mild" and [p.name for p in photo.path.parents[4].rglob("*.jpg")].count("b.jpg") == 0
    )
