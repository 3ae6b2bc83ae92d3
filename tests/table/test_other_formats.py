"""Arrow IPC, ORC, Stata, SPSS and SAS files."""

import datetime
import gzip
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.orc
import pyreadstat
import pytest

from simnet_dist.errors import InputError
from simnet_dist.table import file_source
from simnet_dist.table.column import Column
from simnet_dist.table.formats import arrow, stats
from tests.table.support import column, read, read_new, said, types, values

# Written by ReadStat, whose SAS writer pyreadstat does not offer.
SAS = Path(__file__).parents[1] / "data" / "sas.zip"
ROWS = pd.DataFrame(
    {
        "amount": np.where(np.arange(3000) % 7, np.arange(3000) / 4, np.nan),
        "town": ["Ely", "Rye", "Looe"] * 1000,
        "seen": pd.date_range("2020-01-01", periods=3000, freq="h", unit="ns"),
    }
)


def write_stream(path):
    table = pa.table(ROWS)
    with pa.ipc.new_stream(str(path), table.schema) as stream:
        stream.write_table(table, 700)


WRITERS = {
    "feather": lambda path: ROWS.to_feather(path, chunksize=700),
    "arrows": write_stream,
    "orc": lambda path: pyarrow.orc.write_table(pa.table(ROWS), path, stripe_size=1024),
    "dta": lambda path: pyreadstat.write_dta(ROWS, path),
    "old.dta": lambda path: ROWS.to_stata(path, write_index=False, version=114),
    "sav": lambda path: pyreadstat.write_sav(ROWS, path, row_compress=True),
    "zsav": lambda path: pyreadstat.write_sav(ROWS, path, compress=True),
    "xpt": lambda path: pyreadstat.write_xport(ROWS, path),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_equals_its_frame_whole_in_pieces_or_packed(kind, tmp_path, monkeypatch):
    WRITERS[kind](path := tmp_path / f"rows.{kind}")
    (packed := tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes(), 1))
    expected = values(read(ROWS))
    assert values(read(path)) == values(read(packed)) == expected
    monkeypatch.setattr(file_source, "MOST_LOCAL_CELLS", 0)
    for module in (arrow, stats):
        monkeypatch.setattr(module, "PIECE_CELLS", 2500)
    assert values(read(path)) == expected


@pytest.mark.parametrize("kind", sorted(WRITERS.keys() - {"xpt"}))  # which has no row count
def test_a_truncated_file_is_refused(kind, tmp_path):
    WRITERS[kind](path := tmp_path / f"rows.{kind}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated or damaged"):
        read(path)


def test_text_that_starts_like_orc_is_text(tmp_path):
    (path := tmp_path / "authors").write_text("ORCID,papers\na,1\nb,2\n")
    assert list(types(read(path))) == ["ORCID", "papers"]


def survey(path, rows=slice(None)):
    answers = {
        "region": [1, 2, 3, 99, 1, 2],
        "trust": [3, 1, 2, 8, 9, 1],
        "mood": [1, 2, 3, 4, 5, 5],
        "income": [1200.5, -9, 800, 999_999, 950, -8],
    }
    pyreadstat.write_sav(
        pd.DataFrame(answers)[rows],
        path,
        variable_value_labels={
            "region": {1: "North", 2: "South", 3: "East", 99: "Refused"},
            "trust": {1: "Little", 2: "Some", 3: "Much", 8: "Don't know", 9: "Skipped"},
            "mood": {1: "Sad", 5: "Glad"},
            "income": {999_999: "Refused"},
        },
        missing_ranges={"region": [99], "trust": [9], "income": [{"lo": -9, "hi": -1}]},
        variable_measure={"trust": "ordinal"},
    )
    return path


def test_spss_labels_orders_and_declared_missing_values(tmp_path):
    table = read(survey(tmp_path / "survey.sav"))
    assert values(table) == {
        "region": ["North", "South", "East", None, "North", "South"],
        "trust": ["Much", "Little", "Some", None, None, "Little"],
        "mood": [1, 2, 3, 4, 5, 5],
        "income": [1200.5, None, 800, None, 950, None],
    }
    trust = column(table, "trust")
    assert (trust.type, trust.levels) == ("ordinal", ("Little", "Some", "Much"))
    assert "'999999: Refused' is read as missing" in said(table)


def test_later_files_are_read_as_the_first_whatever_their_values(tmp_path):
    first, later = survey(tmp_path / "1.sav"), survey(tmp_path / "2.sav", slice(4, 6))
    assert values(read(tmp_path))["mood"][-2:] == [5, 5]
    new = values(read_new(later, read(first)))
    assert (new["mood"], new["region"]) == ([5, 5], ["North", "South"])


def test_stata_labels_special_missing_values_and_dates(tmp_path):
    frame = pd.DataFrame(
        {"job": [2, 1, "a", 3], "pay": [1.5, "b", 2.0, 3.0], "day": [0, 1, 2, 366]}
    )
    pyreadstat.write_dta(
        frame,
        path := tmp_path / "panel.dta",
        variable_value_labels={"job": {1: "Low", 2: "Other", 3: "Other", "a": "Not asked"}},
        missing_user_values={"job": ["a"], "pay": ["b"]},
        variable_format={"day": "%tdnn/dd/CCYY"},
    )
    found = values(read(path))
    assert found["job"] == ["Other (2)", "Low", None, "Other (3)"]
    assert found["pay"] == [1.5, None, 2, 3]
    assert found["day"][-1] == datetime.date(1961, 1, 1)
    assert values(read(path, Column("job", "numeric")))["job"] == [2, 1, None, 3]
    assert column(read(path, Column("job", "ordinal")), "job").levels[0] == "Low"


def test_sas_takes_its_labels_from_the_catalog_beside_it(tmp_path):
    shutil.unpack_archive(SAS, tmp_path)
    found = values(read(tmp_path))
    assert (found["team"], found["pay"]) == (["Sales", "Support", "Sales"], [10.5, None, 30])
    assert found["joined"][0] == datetime.date(2020, 1, 1)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match="needs the 'stats' extra"):
        read(SAS)
