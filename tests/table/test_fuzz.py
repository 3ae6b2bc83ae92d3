"""Random tables must come back as written; random damage must give a table or an InputError."""

import csv
import datetime
import io
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simnet_dist.errors import InputError
from simnet_dist.table import cells, schema_file
from simnet_dist.table import quantities as dates
from simnet_dist.table import quantities as numbers
from simnet_dist.table.column import Column
from simnet_dist.table.formats import streams
from simnet_dist.table.formats import text as dialect
from tests.table.support import read, read_new, values
from tests.table.test_file_forms import FORMS, PLAIN

N_MUTANTS = int(os.environ.get("SIMNET_FUZZ", "300"))
AWKWARD = st.text(" ,;|\t\"\r\n'aé1", max_size=6).map(lambda text: f"<{text}>")
PIECES = [
    *(b'"', b",", b";", b"\t", b"\n", b"\r", b" ", b"\0", b"\xff", b"\xef\xbb\xbf", b"NA", b"-"),
    *(
        b"1e999",
        b"1,000",
        b"01/02/03",
        b"2024-02-30",
        b"[",
        b"{",
        b"}",
        b"=",
        b"null",
        b'"\\ud800"',
    ),
]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "table.csv"


@given(
    rows=st.lists(st.tuples(AWKWARD, st.floats(-1e30, 1e30)), min_size=1, max_size=12),
    delimiter=st.sampled_from(",;|\t"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    block_bytes=st.integers(5, 60),
)
def test_what_python_writes_is_read_back(path, rows, delimiter, line_end, encoding, block_bytes):
    text = io.StringIO(newline="")
    writer = csv.writer(
        text, delimiter=delimiter, lineterminator=line_end, quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writerows([("text", "number"), *rows])
    path.write_bytes(text.getvalue().encode(encoding))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BLOCK_BYTES", block_bytes)
        found = values(read(path, Column("text", "categorical"), decimal="."))
    assert list(zip(found["text"], found["number"], strict=True)) == rows


@given(st.text('a,"\n', max_size=30))
def test_records_end_where_pythons_reader_ends_them(text):
    end = dialect.last_record_end(text.encode(), ",")
    whole, start, rest = (
        list(csv.reader(io.StringIO(part))) for part in (text, text[:end], text[end:])
    )
    assert start + rest == whole
    assert len(rest) <= 1


@given(st.integers(-(10**12), 10**12), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_grouped_numbers(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert numbers.parse_numbers(cells.texts([text]), marks[0])[0] == cents / 100


@given(
    st.datetimes(datetime.datetime(1000, 1, 1)).map(lambda moment: moment.replace(microsecond=0)),
    st.sampled_from(["%Y-%m-%dT%H:%M:%S", "%d.%m.%Y %H:%M:%S", "%a, %b %d, %Y %I:%M:%S %p"]),
)
def test_dates_agree_with_pythons(moment, pattern):
    found = dates.parse_dates(cells.texts([moment.strftime(pattern)]), "dmy")
    assert found[0] == moment.replace(tzinfo=datetime.UTC).timestamp()


def mutant(content, generator):
    data = bytearray(content.encode() if isinstance(content, str) else content)
    for _ in range(generator.randint(1, 4)):
        start = generator.randrange(len(data) + 1)
        stop = start + generator.choice([0, 0, 1, 1, 5, 1000])
        data[start:stop] = generator.choice([*PIECES, b"", generator.randbytes(1)])
    return bytes(data)


@pytest.mark.timeout(120 + N_MUTANTS // 10)
def test_damaged_files_give_a_table_or_a_message(path):
    generator, n_refused = random.Random(0), 0
    path.write_text(PLAIN, encoding="utf-8")
    fitted = read(path)
    for number in range(N_MUTANTS):
        path.write_bytes(mutant(generator.choice(list(FORMS.values())), generator))
        try:
            table = read(path) if number % 4 else read_new(path, fitted)
        except InputError:
            n_refused += 1
        else:
            assert all(len(found) == table.n_rows for found in values(table).values())
            assert schema_file.from_files(schema_file.to_files(table.schema)) == table.schema
    assert 0.1 < n_refused / N_MUTANTS < 0.9


def test_damaged_schemas_give_a_schema_or_a_message(path):
    generator, n_refused = random.Random(0), 0
    path.write_text(PLAIN, encoding="utf-8")
    lines = schema_file.to_toml(read(path).schema).splitlines()
    keys = ["type", "range", "levels", "weight", "missing", "mapping", "period", "date_format"]
    settings = [
        '"set"',
        '"ordinal"',
        '"%Q"',
        "[]",
        "[[1], {}]",
        "[nan, 1]",
        "-1",
        "{a = [1]}",
        "true",
    ]
    for _ in range(N_MUTANTS // 2):
        edited = list(lines)
        key = generator.choice(keys)
        edited[-generator.randint(1, 20)] = f"{key} = {generator.choice(settings)}"
        try:
            declared = schema_file.from_toml("\n".join(edited).encode(), "schema.toml")
            assert read(path, *declared.columns).n_rows == 4
        except InputError:
            n_refused += 1
    assert 0 < n_refused < N_MUTANTS // 2
