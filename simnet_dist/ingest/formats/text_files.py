"""What delimited text and JSON Lines share: pieces that are ranges of whole records."""

import re
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from simnet_dist.ingest.formats import decoding, dialect, streams
from simnet_dist.ingest.source import BadSplit
from simnet_dist.ingest.source_files import SourceFile
from simnet_dist.table.frames import Batch
from simnet_dist.table.reading import LONGEST_ROW, Remarks, RowError

PIECE_BYTES = 32 * 2**20
_WINDOW_BYTES = 2**16
_MOST_STARTS_TRIED = 100


@dataclass
class TextFile(ABC):
    file: SourceFile
    names: list[str]
    encoding: str | None  # None where the file starts as ASCII
    can_split: bool
    delimiter: str | None  # None where a record is always one line
    header_bytes: int  # titles and header, as UTF-8
    rows_per_byte: float  # of the file as stored

    @abstractmethod
    def parse(
        self, data: bytes, names: Sequence[str], remarks: Remarks, *, is_last: bool
    ) -> Iterator[Batch]:
        """The named columns of some whole records."""

    def standardise(self, data: bytes, remarks: Remarks, *, is_whole: bool) -> bytes:
        """Text that starts with a record, quoted as the parser expects."""
        return data

    def starts_record(self, text: bytes) -> bool:
        """A guess, which the piece before proves right or wrong."""
        return True

    def estimate_rows(self) -> int:
        return round(self.file.size * self.rows_per_byte)

    def pieces(self, *, split: bool) -> list["TextPiece"]:
        is_large = self.file.size > max(PIECE_BYTES, 4 * self.header_bytes)
        if not (split and is_large and self.can_split):
            return [TextPiece(self, 0, None)]
        step = max(PIECE_BYTES, 2 * self.header_bytes)
        starts = range(0, self.file.size, step)
        return [TextPiece(self, a, b) for a, b in zip(starts, [*starts[1:], None], strict=True)]


@dataclass
class TextPiece:
    """From the first record after byte `start` to the first after `stop`."""

    source: TextFile
    start: int
    stop: int | None

    @property
    def size(self) -> int:
        return (self.stop or self.source.file.size) - self.start

    def batches(self, names: Sequence[str], remarks: Remarks) -> Iterator[Batch]:
        with closing(self.blocks(remarks)) as blocks:
            for data, is_last in blocks:
                yield from self.source.parse(data, names, remarks, is_last=is_last)

    def blocks(self, remarks: Remarks) -> Generator[tuple[bytes, bool], None, None]:
        """Whole records as UTF-8, and whether they are the file's last."""
        source = self.source
        start = self.start and self._record_after(self.start)
        stop = self.stop and self._record_after(self.stop)
        if stop is not None and stop < start:
            raise BadSplit
        with closing(streams.byte_blocks(source.file, start, stop)) as raw:
            label = source.file.label
            blocks = decoding.utf8_blocks(raw, source.encoding, label, remarks, is_start=not start)
            skip = 0 if start else source.header_bytes
            for data, is_end in self._whole_records(blocks, skip, remarks):
                yield data, is_end and stop is None

    def _whole_records(
        self, blocks: Iterator[bytes], skip: int, remarks: Remarks
    ) -> Iterator[tuple[bytes, bool]]:
        delimiter, rest = self.source.delimiter, b""
        block: bytes | None = next(blocks)
        while block is not None:
            data, skip = rest + block[skip:], max(0, skip - len(block))
            block = next(filter(None, blocks), None)
            is_end = block is None and self.stop is None  # a piece may be cut inside a cell
            data = self.source.standardise(data, remarks, is_whole=is_end)
            data += b"\n" if block is None else b""
            end = dialect.last_record_end(data, delimiter)
            rest = data[end:]
            if end:
                data = data[:end]
                yield data, block is None and not rest
            if len(rest) > LONGEST_ROW:
                break
        if rest and self.stop is not None:
            raise BadSplit
        if len(rest) > LONGEST_ROW:
            raise RowError(
                0,
                f"the row is longer than the limit of {LONGEST_ROW >> 20} MiB. Look for a quote "
                "that is never closed.",
            )
        if rest:
            raise RowError(0, "a quote is never closed. Close it, or check for a truncated file.")

    def _record_after(self, offset: int) -> int:
        file, window = self.source.file, b""
        with closing(streams.byte_blocks(file, offset, None, _WINDOW_BYTES)) as blocks:
            for block in blocks:
                window += block
                if b"\n" in block or b"\r" in block:
                    window += next(blocks, b"")
                    break
                if len(window) > LONGEST_ROW:
                    raise BadSplit
        ends = [match.end() for match in re.finditer(rb"[\r\n]+", window)][:_MOST_STARTS_TRIED]
        likely = (end for end in ends if self.source.starts_record(window[end:]))
        return offset + next(likely, ends[0] if ends else len(window))


@dataclass(frozen=True)
class Opening:
    """The start of a text file."""

    text: str
    encoding: str | None
    is_whole: bool
    characters_per_byte: float  # of the file as stored
    can_split: bool


def read_opening(file: SourceFile, given_encoding: str | None, remarks: Remarks) -> Opening:
    """Enough for some dozens of lines, however wide they are."""
    start, size = b"", 2**18
    with streams.unpacked(file, is_look=True) as (content, raw):
        while True:
            block = content.read(size)
            start, is_whole = start + block, len(block) < size
            has_lines = start.count(b"\n") + start.count(b"\r") > 60
            if is_whole or has_lines or len(start) >= LONGEST_ROW:
                break
            size = len(start)
        stored = float(len(start))
        if content is not raw and not is_whole:  # unpackers read ahead, so measure over more
            n_unpacked = len(start) + len(content.read(2**22))
            stored *= raw.tell() / n_unpacked
        is_packed = content is not raw
    if not is_whole:  # two ASCII bytes at a multiple of 4 start a character in any of the encodings
        ends = range(len(start) - 4, len(start) // 2, -4)
        start = start[: next((end for end in ends if start[end : end + 2].isascii()), None)]
    if given_encoding:
        encoding: str | None = decoding.encoding_named(given_encoding)
    else:
        encoding = decoding.encoding_of(start, decoding.ENCODINGS, file.label, remarks)
    blocks = decoding.utf8_blocks([start], encoding, file.label, remarks)
    text = (b"".join(blocks) if is_whole else next(blocks)).decode()
    stored_bytes = max(file.size if is_whole else stored, 1)
    can_split = decoding.can_split(encoding) and not is_packed
    return Opening(text, encoding, is_whole, len(text) / stored_bytes, can_split)
