"""Which reader opens a file. A new format is a module of this folder, and a branch here."""

from simnet_dist.errors import InputError
from simnet_dist.ingest.formats import streams
from simnet_dist.ingest.formats.base import Known, TableFile
from simnet_dist.ingest.formats.delimited import open_delimited
from simnet_dist.ingest.formats.json_lines import is_json, open_json
from simnet_dist.ingest.formats.parquet import open_parquet
from simnet_dist.ingest.formats.text_files import read_opening
from simnet_dist.ingest.formats.workbook import open_sheet
from simnet_dist.ingest.source_files import SourceFile
from simnet_dist.options.table import TableOptions
from simnet_dist.table.reading import Remarks

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or locked Excel file. Save it as xlsx or CSV",
    b"ARROW1": "an Arrow file. Save it as Parquet",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or pack it with gzip",
    b"%PDF": "a PDF document. Export the table as CSV",
    b"<!DOCTYPE": "a web page. Download the table itself",
    b"<!doctype": "a web page. Download the table itself",
    b"<html": "a web page. Download the table itself",
    b"<?xml": "XML. Export the table as CSV",
}


def open_file(
    file: SourceFile, read: TableOptions, known: Known, remarks: Remarks
) -> list[TableFile]:
    """A file's format shows in its first bytes, whatever its name."""
    with streams.unpacked(file, is_look=True) as (content, raw):
        start, is_packed = content.read(10), content is not raw
    table: TableFile | None
    if start.startswith((b"PK\3\4", b"PK\5\6")) and not is_packed:
        members = streams.archive_members(file)
        if members is not None:
            return [t for member in members for t in open_file(member, read, known, remarks)]
        table = open_sheet(file, read, known, remarks)
    elif start.startswith(b"PAR1") and (start[4:5] < b" " or file.suffixes[-1:] == ["parquet"]):
        table = open_parquet(file, known, remarks)
    else:
        for prefix, remedy in _OTHER_FORMATS.items():
            if start.startswith(prefix):
                raise InputError(f"Cannot read {file.label}: it is {remedy}.")
        opening = read_opening(file, read.encoding, remarks)
        if is_json(file, opening):
            table = open_json(file, opening, known, remarks)
        else:
            table = open_delimited(file, opening, read, known, remarks)
    return [table] if table and table.names else []
