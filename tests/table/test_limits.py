"""Broken and oversized files get one clear message."""

import gzip

import numpy as np
import pandas as pd
import pytest

from simnet_dist.errors import InputError
from simnet_dist.table.formats import streams
from simnet_dist.table.reading import LONGEST_CELL, LONGEST_ROW, MOST_COLUMNS
from simnet_dist.table.types import Levelled
from tests.table.support import read
from tests.table.test_file_forms import zipped

ROWS = "a,b\n" + "".join(f"{n},k{n % 7}\n" for n in range(3000))
BROKEN = {
    "empty": ("", "empty"),
    "blank": ("\n \n", "empty"),
    "header only": ("a,b\n", "no data rows"),
    "short row": ("a,b,c\n1,2,3\n\n4,5\n6,7,8\n", r"row 1 .*ragged.*2 fields.*'4,5'"),
    "long row": (ROWS + "1,2,3\n", r"row 3000 .*ragged"),
    "only row is short": ("a,b,c\n1,2\n", r"row 0 .*ragged"),
    "first rows differ": ("a,b\n1,2\n" + "1,2,3\n" * 5, "ragged|header has"),
    "short header": ("a,b\n" + "5,2,3\n" * 5, "header has 2 fields"),
    "open quote": ('a,b\n1,x\n2,"y\n3,z\n', r"row 1 .*never closed"),
    "infinity": ("a,b\n1,x\n-Infinity,y\n", r"row 1 .*infinite"),
    "overflow": ("a,b\n1,x\n1e999,y\n", r"row 1 .*infinite"),
    "junk": (np.random.default_rng(0).bytes(5000), "binary data"),
    "late junk": (ROWS.encode() + b"\0" * 100, "binary data"),
    "cut gzip": (gzip.compress(ROWS.encode())[:-20], "truncated"),
    "cut zip": (zipped(**{"a.csv": ROWS})[:-30], "truncated"),
    "cut parquet": (pd.DataFrame({"a": range(99)}).to_parquet()[:-9], "truncated"),
    "cut utf-16": (ROWS.encode("utf-16")[:-1], "truncated"),
    "cut json": ('{"a": 1}\n{"a": 2', r"row 1 .*not a JSON object"),
    "deep json": ('{"a": ' + "[" * 100_000, "not a JSON object"),
    "broken workbook": (zipped(**{"xl/workbook.xml": "<"}), "damaged"),
    "old excel": (b"\xd0\xcf\x11\xe0" + bytes(99), "xlsx or CSV"),
    "web page": ("<!DOCTYPE html><p>Sign in", "web page"),
    "too wide": (",".join(["a"] * (MOST_COLUMNS + 1)) + "\n", "10,001 columns"),
    "long cell": ("a,b\n1,x\n2," + "y" * (LONGEST_CELL + 1), r"row 1 .*longer than the limit"),
    "endless line": ("x" * (2 * LONGEST_ROW), "16 MiB"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_broken_files(write, case):
    content, message = BROKEN[case]
    with pytest.raises(InputError, match=message) as caught:
        read(write(content))
    assert "table.csv" in str(caught.value)


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped(**{"a.csv": content})])
def test_an_archive_may_not_unpack_without_end(write, monkeypatch, pack):
    monkeypatch.setattr(streams, "FREE_UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match="500 times its size"):
        read(write(pack(b"a,b\n" + b"1,2\n" * 2**21)))


def test_too_many_levels(write, monkeypatch):
    monkeypatch.setattr(Levelled, "most_levels", 6)
    with pytest.raises(InputError, match="'b' has over 6 different values"):
        read(write(ROWS))


def test_missing_files_and_targets(write, tmp_path):
    path = write(ROWS)
    with pytest.raises(InputError, match=r"does not exist. Did you mean 'table.csv'"):
        read(tmp_path / "tabel.csv")
    with pytest.raises(InputError, match="no table file"):
        read(tmp_path / "*.parquet")
    with pytest.raises(InputError, match=r"target column 'B' is not in .*Did you mean 'b'"):
        read(path, target="B")
