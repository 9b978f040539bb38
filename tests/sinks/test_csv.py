import csv
import os
import random

import pytest

from safelog import InputError, Logger, SafelogWarning
from safelog.formats.csv import unescape_cell
from safelog.sinks import CsvSink
from safelog.sinks.csv_file import CsvFile


def log_rows(file, *rows, first_step=0):
    with Logger(sinks=[CsvSink(file)]) as logger:
        for step, row in enumerate(rows, first_step):
            logger.log(row, step, wall_time=1)


def read_rows(file):
    with open(file, newline="", encoding="utf-8-sig") as stream:
        return list(csv.reader(stream))


def test_new_keys_extend_header_and_missing_values_are_empty(tmp_path):
    log_rows(tmp_path / "p.csv", {"a": 1}, {"a": 2, "b": 1e-7}, {"b": 3})
    expected = "_step,_time,a,b\n0,1.0,1.0,\n1,1.0,2.0,1e-07\n2,1.0,,3.0\n"
    assert (tmp_path / "p.csv").read_text() == expected


def test_non_finite_values_differ_from_empty_cells(tmp_path):
    with pytest.warns(SafelogWarning):
        log_rows(tmp_path / "p.csv", {"a": 1, "b": 1}, {"b": float("nan")}, {"a": float("-inf")})
    assert [row[2:] for row in read_rows(tmp_path / "p.csv")[2:]] == [["", "nan"], ["-inf", ""]]


def test_keys_stay_escaped_after_reopening(tmp_path):
    row = {"c,d": 1, "=1+1": 2, '"q"\n': 3, "'=x": 4}
    log_rows(tmp_path / "p.csv", row)
    log_rows(tmp_path / "p.csv", {**row, "@late": 5})
    assert read_rows(tmp_path / "p.csv")[0][2:] == ["c,d", "'=1+1", '"q"\n', "''=x", "'@late"]


def test_reopening_appends_under_one_header(tmp_path):
    log_rows(tmp_path / "p.csv", *[{"a": 1}] * 35)
    log_rows(tmp_path / "p.csv", *[{"a": 1}] * 15, first_step=35)
    assert [row[0] for row in read_rows(tmp_path / "p.csv")] == ["_step", *map(str, range(50))]


def test_partial_row_is_moved_to_unfinished_file(tmp_path):
    (tmp_path / "p.csv").write_text("_step,_time,a\n0,1.0,0.125\n1,1.0,0.1")
    with pytest.warns(SafelogWarning, match="no line ending"):
        log_rows(tmp_path / "p.csv", {"a": 2}, first_step=2)
    assert [row[2] for row in read_rows(tmp_path / "p.csv")] == ["a", "0.125", "2.0"]
    assert (tmp_path / "p.csv.unfinished").read_text() == "1,1.0,0.1"


def test_interrupt_during_header_rewrite_keeps_columns_aligned(tmp_path, monkeypatch):
    def replace_and_interrupt(*paths):
        monkeypatch.undo()
        os.replace(*paths)
        raise KeyboardInterrupt

    file = CsvFile(tmp_path / "p.csv")
    file.append({"a": 1})
    monkeypatch.setattr(os, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        file.append({"b": 2})
    file.append({"c": 3})
    assert read_rows(tmp_path / "p.csv") == [["a", "b", "c"], ["1", "", ""], ["", "", "3"]]


def test_file_saved_by_excel_is_appended_to(tmp_path):
    (tmp_path / "p.csv").write_bytes(b"\xef\xbb\xbf_step,_time,a\r\n0,1,5\r\n")
    log_rows(tmp_path / "p.csv", {"b": 2})
    assert read_rows(tmp_path / "p.csv")[1:] == [["0", "1", "5", ""], ["0", "1.0", "", "2.0"]]


@pytest.mark.parametrize("content", [b"_step;a\n0;1", "_step,a\n".encode("utf-16"), b"a,a\n1,2\n"])
def test_incompatible_file_raises_and_is_not_modified(tmp_path, content):
    (tmp_path / "p.csv").write_bytes(content)
    with pytest.raises(InputError, match="can't append"):
        CsvSink(tmp_path / "p.csv")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]


@pytest.mark.parametrize("seed", range(10))
def test_random_cells_round_trip_through_header_growth_and_reopening(tmp_path, seed):
    rng = random.Random(seed)
    texts = ["".join(rng.choices("a,;\"'=-\n\ré ", k=rng.randint(1, 4))) for _ in range(12)]
    cells = [*texts, 1, -2.5, 1e-5, 1e22, 10**30, True]
    rows = [{k: rng.choice(cells) for k in rng.sample(texts, rng.randint(1, 3))} for _ in range(20)]
    for start in (0, 10):
        file = CsvFile(tmp_path / "p.csv")
        for row in rows[start : start + 10]:
            file.append(row)
        file.close()
    header, *lines = [list(map(unescape_cell, line)) for line in read_rows(tmp_path / "p.csv")]
    assert {len(line) for line in lines} == {len(header)}
    actual = [{key: cell for key, cell in zip(header, line) if cell} for line in lines]
    assert actual == [{key: str(cell) for key, cell in row.items()} for row in rows]
