import csv
import hashlib
import json

import pandas as pd
import pytest

from simnet_dist.errors import InputError, SimnetWarning
from simnet_dist.store.output import write_rows

TEXT = ["=1+1", "+cmd", "@SUM(A1)", " =A1", "-2+3", "\tx", "-5", "plain", 'a,"b"\nc']
BATCH = {"=name": TEXT, "number": [-1.5] * len(TEXT)}


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_csv_text_never_becomes_a_formula(tmp_path):
    with pytest.warns(SimnetWarning, match=r"a\.csv .*\(13 in all\).*--exact-csv"):
        digest = write_rows(str(tmp_path / "a.csv"), [BATCH, BATCH])
    assert digest == hashlib.sha256((tmp_path / "a.csv").read_bytes()).hexdigest()
    header, *rows = read_csv(tmp_path / "a.csv")
    assert header == ["'=name", "number"]
    assert rows == [[text, "-1.5"] for text in [f"'{t}" for t in TEXT[:6]] + TEXT[6:]] * 2


@pytest.mark.filterwarnings("error")
def test_csv_text_that_no_spreadsheet_evaluates_is_left_alone(tmp_path):
    inert = ["+", "-", "=", "--", "+/-", "@u0", "@zoë.b", "+4.5e3"]
    write_rows(str(tmp_path / "a.csv"), [{"+": inert}])
    assert read_csv(tmp_path / "a.csv") == [[text] for text in ("+", *inert)]


def test_other_formats_and_exact_csv_keep_values(tmp_path):
    for name in ("a.csv", "a.parquet", "a.jsonl", "a.json"):
        write_rows(str(tmp_path / name), [BATCH], exact_csv=True)
    lines = (tmp_path / "a.jsonl").read_text().splitlines()
    assert [row[0] for row in read_csv(tmp_path / "a.csv")] == ["=name", *TEXT]
    assert pd.read_parquet(tmp_path / "a.parquet")["=name"].tolist() == TEXT
    assert [json.loads(line)["=name"] for line in lines] == TEXT
    assert [row["=name"] for row in json.loads((tmp_path / "a.json").read_text())] == TEXT


def test_a_failure_midway_leaves_the_earlier_file(tmp_path):
    def failing():
        yield BATCH
        raise InputError("bad row")

    path = tmp_path / "a.csv"
    path.write_text("earlier")
    with pytest.raises(InputError, match="bad row"):
        write_rows(str(path), failing())
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("a.csv", "earlier")]
