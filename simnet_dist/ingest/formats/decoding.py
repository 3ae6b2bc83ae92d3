"""A file's bytes as UTF-8."""

import codecs
import math
from collections.abc import Iterable, Iterator

from charset_normalizer import from_bytes

from simnet_dist.errors import InputError, quote
from simnet_dist.table.reading import LONGEST_ROW, Remarks

# Left to choose among all encodings, the library takes Windows-1252 for Big5.
_ASCII_SUPERSETS = ["ascii", "utf_8", "cp1252"]
ENCODINGS = [*_ASCII_SUPERSETS, "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NOT_ASCII = bytes(range(128, 256))


def encoding_of(data: bytes, candidates: list[str], label: str, remarks: Remarks) -> str | None:
    """For whole characters. None for plain ASCII, which says nothing about the rest of a file."""
    if data.isascii() and b"\0" not in data:
        return None
    # Tables are no prose: none is too noisy to be text, and none is in a language.
    matches = from_bytes(
        data,
        cp_isolation=candidates,
        threshold=math.inf,
        language_threshold=math.inf,
        preemptive_behaviour=False,
    )
    # Symbols look as noisy in UTF-8 as their bytes do in Windows-1252, so the ranking can err.
    match = next(
        (m for m in matches if m.encoding == "utf_8" and b"\0" not in data), matches.best()
    )
    if match is None:
        raise _not_text(label)
    encoding = codecs.lookup(match.encoding).name
    if encoding != "utf-8" and not match.bom:
        name = encoding.upper().replace("CP", "Windows-")
        remarks.notices.append(
            f"{label} is not UTF-8, and is read as {name}. If that is wrong, set --encoding."
        )
    return encoding


def encoding_named(given: str) -> str:
    try:
        b"a".decode(given, "ignore")
    except (LookupError, ValueError) as error:
        raise InputError(
            f"The encoding {quote(given)} is unknown. Try utf-8, utf-16 or cp1252."
        ) from error
    return codecs.lookup(given).name.removesuffix("-sig")


def can_split(encoding: str | None) -> bool:
    """Whether a line feed byte always ends a line, and a line can be decoded alone."""
    return encoding is None or encoding.startswith(("utf-8", "ascii", "cp125", "iso8859"))


def utf8_blocks(
    blocks: Iterable[bytes],
    encoding: str | None,
    label: str,
    remarks: Remarks,
    *,
    is_start: bool = True,
) -> Iterator[bytes]:
    """Without an `encoding`, the file starts as ASCII, and each block shows its own."""
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")()
    try:
        for block in blocks if encoding else _whole_characters(blocks):
            if encoding is None:
                own = encoding_of(block, _ASCII_SUPERSETS, label, remarks)
                block = block.decode(own).encode() if own else block
            elif not (encoding == "utf-8" and block.isascii() and not decoder.getstate()[0]):
                block = decoder.decode(block).encode()
            if b"\0" in block:
                raise _not_text(label)
            if block:
                yield block.removeprefix(codecs.BOM_UTF8) if is_start else block
                is_start = False
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise InputError(
            f"{label} is not valid {encoding}: it is truncated, or has another --encoding."
        ) from error


def _whole_characters(blocks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        data = rest + block
        whole = data.rstrip(_NOT_ASCII) if len(rest) <= LONGEST_ROW else data
        rest = data[len(whole) :]
        yield whole
    yield rest


def _not_text(label: str) -> InputError:
    return InputError(
        f"{label} holds binary data or truncated text, not a table. The formats are delimited "
        "text, Parquet, JSON Lines and xlsx. If it is text, give its --encoding."
    )
