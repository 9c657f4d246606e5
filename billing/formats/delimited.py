"""Reads CSV. Arrow parses each block; a block that it cannot take as it stands goes through the csv module."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from billing import formats
from billing.formats import BillError
from billing.formats.cells import ROW, column_key
from billing.formats.layouts import UNKNOWN, Layout, detect

TITLE_ROWS = 30
csv.field_size_limit(formats.MAX_ROW_BYTES)


class Delimited:
    def __init__(self, first: bytes, rest: Iterator[bytes]) -> None:
        self.blocks: Iterator[bytes] = itertools.chain([first], rest)
        if b"\n" not in first[:65536] and b"\r" in first[:65536]:
            self.blocks = (block.replace(b"\r", b"\n") for block in self.blocks)
        self.layout, self.header, self.delimiter, self.row, self.tail = _find_header(next(self.blocks))
        self.keys = [column_key(name) for name in self.header]
        self.wanted = {key: self.keys.index(key) for key in self.layout.columns if key in self.keys}
        needs = (self.layout.cost, self.layout.start, *([key] for key in self.layout.vital))
        self.needed = 1 + max(next((self.wanted[key] for key in keys if key in self.wanted), 0) for keys in needs)
        self.shortest = len(self.header)
        for key in self.layout.cost:
            if self.keys.count(key) > 1:
                raise BillError(f"there are two {self.header[self.wanted[key]]} columns. Remove one.", row=self.row)

    def tables(self) -> Iterator[pa.Table]:
        try:
            for chunk in self._chunks():
                yield self._quickly(chunk) or self._carefully(chunk)
        except BillError as error:
            error.row = error.row or self.row + 1
            raise

    def _chunks(self) -> Iterator[bytes]:
        """Whole rows. Only the last chunk can lack a final line break."""
        tail = b""
        for block in itertools.chain([self.tail], self.blocks):
            data = tail + block
            cut = _last_row_end(data)
            if cut:
                yield data[:cut]
            tail = data[cut:]
            if len(tail) > formats.MAX_ROW_BYTES:
                raise BillError(f"a row is over the limit of {formats.MAX_ROW_BYTES // 2**20} MiB.")
        if tail:
            yield tail

    def _quickly(self, chunk: bytes) -> pa.Table | None:
        if not chunk.endswith(b"\n"):
            return None
        names = [str(index) for index in range(len(self.header))]
        included = [str(index) for index in self.wanted.values()]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(chunk),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(chunk) + 1),
                arrow_csv.ParseOptions(delimiter=self.delimiter),
                arrow_csv.ConvertOptions(include_columns=included, column_types=dict.fromkeys(included, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != _count(chunk, b"\n"):  # blank lines or quoted line breaks would shift the row numbers
            return None
        rows = np.arange(self.row + 1, self.row + 1 + table.num_rows)
        self.row += table.num_rows
        return table.rename_columns(list(self.wanted)).append_column(ROW, pa.array(rows))

    def _carefully(self, chunk: bytes) -> pa.Table:
        rows, numbers = [], []
        if chunk.strip():
            try:
                for cells in csv.reader(io.StringIO(_decode(chunk), newline=""), delimiter=self.delimiter, strict=True):
                    self.row += 1
                    if any(map(str.strip, cells)):
                        cells = self._whole(cells, ended=chunk.endswith(b"\n"))
                        rows.append([cells[index] for index in self.wanted.values()])
                        numbers.append(self.row)
            except csv.Error as error:
                reason = f"a quoted cell is broken ({error}), so the file is cut short or damaged. Download it again."
                raise BillError(reason, row=self.row + 1) from error
        else:
            self.row += _count(chunk, b"\n")
        columns = {key: pa.array([row[at] for row in rows], pa.string()) for at, key in enumerate(self.wanted)}
        return pa.table({**columns, ROW: pa.array(numbers, pa.int64())})

    def _whole(self, cells: list[str], *, ended: bool) -> list[str]:
        width = len(self.header)
        counts = f"it has {len(cells)} cells where the header has {width}"
        if any(map(str.strip, cells[width:])):
            raise BillError(f"{counts}. A cell that holds {self.delimiter!r} needs quotes around it.", row=self.row)
        # A spreadsheet drops empty cells from the ends of many rows. A cut leaves the shortest row, with no line break.
        if len(cells) < self.needed or (len(cells) < self.shortest and not ended):
            reason = f"{counts}, so the file is cut short or this row is no bill line. Download the file again."
            raise BillError(reason, row=self.row)
        self.shortest = min(self.shortest, len(cells))
        return cells + [""] * (width - len(cells))


def _decode(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _count(data: bytes, byte: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))  # several times faster than bytes.count


def _last_row_end(data: bytes) -> int:
    last = cut = data.rfind(b"\n") + 1
    quotes = _count(data, b'"') - data.count(b'"', cut)
    while quotes % 2:  # the line break is inside a quoted cell
        earlier = data.rfind(b"\n", 0, cut - 1) + 1
        if not earlier or last - earlier > formats.MAX_ROW_BYTES // 2:  # or else the quote was a stray one
            return last
        quotes -= data.count(b'"', earlier, cut)
        cut = earlier
    return cut


def _find_header(block: bytes) -> tuple[Layout, list[str], str, int, bytes]:
    for number, line in enumerate(itertools.islice(re.finditer(rb"([^\n]*)\n?", block), TITLE_ROWS), 1):
        text = _decode(line[1][: formats.MAX_ROW_BYTES // 2]).replace("\r", "")
        for delimiter in ",;\t|":
            header = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            if layout := detect({column_key(name) for name in header}):
                return layout, header, delimiter, number, block[line.end() :]
    raise BillError(UNKNOWN, row=1)
