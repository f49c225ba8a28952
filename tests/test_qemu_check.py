"""The comparison that decides `make qemu-check`."""

import pytest
from qemu_check import compare_readings, find_mismatches

HOST_READING = {"status": "ok", "label": "mild", "tiles": 4, "count": 100, "probabilities": {"mild": 0.9}}


@pytest.mark.parametrize(
    ("changes", "expected_mismatches"),
    [
        ({"count": 102, "probabilities": {"mild": 0.89}}, []),
        ({"count": 103}, ["a.jpg: count is 103 on aarch64 and 100 on the host"]),
        ({"label": "severe"}, ["a.jpg: label is severe on aarch64 and mild on the host"]),
        ({"status": "blurred"}, ["a.jpg: status is blurred on aarch64 and ok on the host"]),
        ({"probabilities": None}, ["a.jpg: probabilities is None on aarch64 and {'mild': 0.9} on the host"]),
    ],
)
def test_differences_beyond_the_tolerances_are_mismatches(changes, expected_mismatches):
    mismatches = find_mismatches({"a.jpg": HOST_READING}, {"a.jpg": HOST_READING | changes})
    assert list(mismatches) == expected_mismatches


def test_missing_reading_fails_the_check():
    with pytest.raises(SystemExit, match=r"a\.jpg: no reading on aarch64"):
        compare_readings("monitor", {"a.jpg": HOST_READING}, {})
