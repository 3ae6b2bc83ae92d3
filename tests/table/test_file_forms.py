"""One table, saved in the ways that people and programs save it."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import zipfile

import fsspec
import openpyxl
import pandas as pd
import pytest

from simnet_dist.errors import InputError
from simnet_dist.table.source_files import fingerprint, source_bytes
from tests.table.support import read, said, types, values

PLAIN = "town,size,open\nKöln,1.5,yes\nYork,20,no\nKöln,,yes\nNice,-3.25,no\n"
TABLE = {
    "town": ["Köln", "York", "Köln", "Nice"],
    "size": [1.5, 20, None, -3.25],
    "open": ["yes", "no", "yes", "no"],
}
HEADER, *ROWS = PLAIN.splitlines(keepends=True)
RECORDS = [dict(zip(TABLE, row, strict=True)) for row in zip(*TABLE.values(), strict=True)]


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def quoted(gap):
    lines = (gap.join(f'"{cell}"' for cell in line.split(",")) for line in PLAIN.splitlines())
    return "\n".join(lines)


FORMS = {
    "plain": PLAIN,
    "no final line end": PLAIN.rstrip(),
    "semicolons": PLAIN.replace(",", ";"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "whitespace": PLAIN.replace(",,", ",?,").replace(",", " \t ").replace("\n", " \n  "),
    "whitespace and quotes": quoted("  "),
    "whitespace and decimal commas": PLAIN.replace(",,", ",?,").replace(",", " ").replace(".", ","),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "doubled line ends": PLAIN.replace("\n", "\r\r\n"),
    "byte-order mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "windows-1252": PLAIN.encode("cp1252"),
    "spaces": PLAIN.replace(",", " , "),
    "all quoted": quoted(","),
    "spaces before quotes": quoted(", "),
    "blank lines": "\n\n" + HEADER + "\n" + ROWS[0] + "   \n" + "".join(ROWS[1:]) + "\n\n",
    "rows of delimiters": HEADER + ROWS[0] + ",,\n" + "".join(ROWS[1:]) + ",,\n,,\n",
    "title": "Shops by town\n" + PLAIN,
    "titles with commas": "Shops, by town\nSaved on 1 May, 2024\n\n" + PLAIN,
    "title as wide as the table": "Shops, by town, 2024\n\n" + PLAIN,
    "padded title": "Shops by town,,\n,,\n" + PLAIN,
    "comment": "# made by hand\n" + PLAIN,
    "excel's hint": "sep=;\n" + PLAIN.replace(",", ";"),
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "trailing delimiter in the header": HEADER.replace("\n", ",\n") + "".join(ROWS),
    "trailing delimiters in the rows": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "end-of-file mark": PLAIN + "\x1a",
    "gzip": gzip.compress(PLAIN.encode()),
    "gzip of utf-16": gzip.compress(PLAIN.encode("utf-16")),
    "bzip2": bz2.compress(PLAIN.encode()),
    "xz": lzma.compress(PLAIN.encode()),
    "zip": zipped(**{"a.csv": PLAIN, "__MACOSX/._a.csv": "\0", "README.txt": "Shops"}),
    "zip of parts": zipped(**{"1.csv": HEADER + ROWS[0], "2.csv": HEADER + "".join(ROWS[1:])}),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "json lines in gzip": gzip.compress("\r\n".join(map(json.dumps, RECORDS)).encode()),
    "json list": json.dumps(RECORDS, indent=2),
    "parquet": pd.DataFrame(TABLE, index=[7, 3, 9, 1]).to_parquet(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(write, form):
    assert values(read(write(FORMS[form]))) == TABLE


def test_quoted_cells_keep_delimiters_line_ends_and_quotes(write):
    text = 'a,b\n"x,y",1\n"two\nlines",2\n"say ""hi""",3\n5" pipe,4\n"x, ""y""",5\n'
    assert values(read(write(text)))["a"] == ["x,y", "two\nlines", 'say "hi"', '5" pipe', 'x, "y"']


def test_a_file_without_a_header_keeps_its_first_row(write):
    path = write("".join(ROWS))
    table = read(path)
    assert values(table) == dict(zip(types(table), TABLE.values(), strict=True))
    assert list(types(table)) == ["column_1", "column_2", "column_3"]
    assert "--names" in said(table)
    assert values(read(path, names=tuple(TABLE))) == TABLE
    assert read(path, header=True).n_rows == 3


def test_names_replace_a_header(write):
    assert values(read(write(PLAIN), names=("a", "b", "c")))["a"] == TABLE["town"]
    with pytest.raises(InputError, match=r"2 names were given.* 3 columns"):
        read(write(PLAIN), names=("a", "b"))


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        ("0,1,2\n.5,7,3\n.2,1,9\n", ["0", "1", "2"], 2),
        ("land,2019,2020\nFiji,7,3\nPeru,1,9\n", ["land", "2019", "2020"], 2),
        ("a,b\nx,p\ny,q\n", ["a", "b"], 2),
        ("x,p\ny,q\nx,p\n", ["column_1", "column_2"], 3),
        ("a,a,,a_2\n1,2,3,4\n", ["a", "a_3", "column_3", "a_2"], 1),
        ("full name\nAda King\nAl Khwarizmi\n", ["full name"], 2),
        ("size\n1,5\n2,25\n", ["size"], 2),
        ("when\n2024-01-31 10:00\n2024-02-01 11:30\n", ["when"], 2),
        ("tags,n\na;b,1\nb;c,2\n", ["tags", "n"], 2),
        ('"a" "b"\n"1" 5 "x y"\n"2" 7 "z"\n', ["column_1", "a", "b"], 2),
    ],
)
def test_header_and_columns_are_told_from_data(write, text, names, n_rows):
    table = read(write(text))
    assert (list(types(table)), table.n_rows) == (names, n_rows)


def test_options_settle_what_detection_cannot(write):
    text = "x~y~z\nłódź~1\n".replace("x~y~z", "x~y~z\na~b").encode("cp1250")
    table = read(write(text), delimiter="~", encoding="cp1250", skip_rows=1)
    assert values(table) == {"a": ["łódź"], "b": [1]}


def test_a_row_of_gaps_counts_where_gaps_are_common(write):
    path = write("x,g,t\n1,,0\n,a,0\n,,\n5,b,0\n,,\n")
    assert values(read(path))["x"] == [1, None, None, 5]
    assert values(read(path, keep_blank_rows=False))["x"] == [1, None, 5]


def test_windows_text_late_in_a_file_is_reported_with_its_line(write, small_pieces):
    path = write(b"town,n\n" + b"York,1\n" * 50_000 + "Köln €,2\n".encode("cp1252"))
    with pytest.raises(InputError, match=r"Line 50,002 of .* not valid utf-8.*--encoding"):
        read(path)
    assert values(read(path, encoding="cp1252"))["town"][-1] == "Köln €"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("n_plain", [0, 40_000])
def test_characters_survive_the_ends_of_blocks(write, small_pieces, encoding, n_plain):
    towns = ["York"] * n_plain + ["東京都千代田区😀", "Köln"] * 15_000
    text = "town,n\n" + "".join(f"{town},1\n" for town in towns)
    assert values(read(write(gzip.compress(text.encode(encoding)))))["town"] == towns


def test_several_files_match_by_name_and_read_in_natural_order(write, tmp_path):
    first = write(HEADER + ROWS[0] + ROWS[1], "parts/part-9.csv")
    second = write("open;town;size\nyes;Köln;\nno;Nice;-3.25\n", "parts/part-10.csv")
    write("", "parts/_SUCCESS")
    write(HEADER, "parts/part-11.csv")
    for source in (tmp_path / "parts", f"{tmp_path}/parts/part-*.csv", [first, second]):
        assert values(read(source)) == TABLE
    with pytest.raises(InputError, match=r"different columns.*'open'"):
        read([first, write("town,size\nRome,1\n")])


def test_partitioned_parquet_gives_its_folders_back_as_columns(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "year": [9, 10, 10], "town": ["a b", "c", None]})
    frame.to_parquet(tmp_path / "t", partition_cols=["year", "town"])
    found = values(read(tmp_path / "t"))
    assert sorted(zip(*found.values(), strict=True)) == [
        (1.5, 9, "a b"),
        (2.5, 10, "c"),
        (3.5, 10, None),
    ]


def test_parquet_keeps_its_types(tmp_path):
    grade = pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True)
    pd.DataFrame({"zip": ["12", "34"], "a.b": grade}).to_parquet(tmp_path / "t.parquet")
    table = read(tmp_path / "t.parquet")
    assert types(table) == {"zip": "categorical", "a.b": "ordinal"}
    assert table.schema.columns[1].levels == ("low", "mid", "high")


def test_json_nesting_and_gaps(write):
    text = '{"a":{"b":1.5},"t":["x"],"z":"01"}\n\n{"a":{"b":"n/a"},"t":[]}\n{"a":{"b":2}}\n'
    expected = {"a.b": [1.5, None, 2], "t": [["x"], [], None], "z": ["01", None, None]}
    assert values(read(write(text, "t.jsonl"))) == expected


def test_workbook_with_notes_title_and_dates(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Some notes"])
    sheet = book.create_sheet("Shops")
    days = [datetime.date(2024, 2, day) for day in (1, 2, 3, 4)]
    for row in (["Shops"], [], [*TABLE, "day"], *zip(*TABLE.values(), days, strict=True)):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert values(read(tmp_path / "t.xlsx")) == {**TABLE, "day": days}
    with pytest.raises(InputError, match="Did you mean 'Shops'"):
        read(tmp_path / "t.xlsx", sheet="Shop")


def test_fsspec_urls(tmp_path):
    root = f"memory://{tmp_path.name}"
    with fsspec.open(f"{root}/a.csv", "wb") as file:
        file.write(PLAIN.encode())
    for source in (f"{root}/a.csv", f"{root}/*.csv", root):
        assert values(read(source)) == TABLE


def test_fingerprint_follows_content_and_not_names(write):
    same = [write(PLAIN, name) for name in ("a.csv", "b.csv")]
    assert fingerprint(same[0]) == fingerprint(same[1]) != fingerprint(same)
    assert fingerprint(write(PLAIN.replace("20", "21"))) != fingerprint(same[0])
    assert source_bytes(same) == 2 * len(PLAIN.encode())


@pytest.mark.parametrize("cells", [["±½", "→€"], ["°", "™"], ["µ²", "§¶"], ["✓", "✗"], ["¬", "×÷"]])
def test_symbols_in_utf8_stay_as_they_are(write, cells):
    text = "sign,n\n" + "".join(f"{cell},1\n" for cell in cells * 20)
    assert values(read(write(text)))["sign"] == cells * 20
