"""A sweep's settings as people write them: `NAME=VALUE,VALUE` and CSV. A value stays the text that it was."""

import csv
import io
import os
import re
from collections.abc import Iterable

from skyfare.errors import BadInput
from skyfare.text import decode

MAX_BYTES = 2**22
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
VALUE = re.compile(r'\s*(?:"(?P<quoted>(?:[^"]|"")*)"\s*|(?P<plain>[^,]*))(?P<comma>,|\Z)')
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
Row = tuple[int, list[str]]  # with its line


def parse_grid(axes: Iterable[str]) -> dict[str, list[str]]:
    grid: dict[str, list[str]] = {}
    for axis in axes:
        key, equals, written = (part.strip() for part in axis.partition("="))
        if not (equals and NAME.fullmatch(key)):
            raise BadInput(f"grid: Write NAME=VALUE,VALUE, like LR=0.1,0.01, and not {key[:60]}.", field="grid")
        if key in grid:
            raise BadInput(f"grid: {key} is given twice. List all its values once, with commas.", field="grid")
        grid[key] = _split(key, written)
    return grid


def _split(key: str, written: str) -> list[str]:
    values = []
    for match in VALUE.finditer(written):
        plain = (match["plain"] or "").strip()
        if match["quoted"] is None and not plain:
            fix = 'Remove the extra comma, or write "" for a value that is meant to be empty.'
            raise BadInput(f"grid: {key} has an empty value. {fix}", field="grid")
        if plain.startswith('"') or sum(map(plain.count, "([{")) > sum(map(plain.count, ")]}")):
            fix = f"""Put a value that has commas in double quotes, like '{key}="[1,2]","[3,4]"'."""
            raise BadInput(f"grid: {key} has a value that is cut short: {plain[:60]}. {fix}", field="grid")
        values.append(plain or match["quoted"].replace('""', '"'))
        if not match["comma"]:
            break
    return values


def read_settings(path: str | os.PathLike[str]) -> list[dict[str, str]]:
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.", field="settings") from None
    if raw.startswith(WORKBOOKS):
        raise BadInput(f"{path} is a workbook or an archive. Save its sheet as CSV.", field="settings")
    if len(raw) > MAX_BYTES:
        raise BadInput(f"{path} is over {MAX_BYTES // 2**20} MB. Give a line for each run.", field="settings")
    return parse_settings(decode(raw), str(path))


def parse_settings(text: str, label: str = "settings") -> list[dict[str, str]]:
    """The first line names the variables, and each further one is a run."""

    def wrong(line: int, message: str) -> BadInput:
        return BadInput(f"{label}, line {line}: {message}", field="settings", line=line)

    text = io.StringIO(text.removeprefix("\ufeff"), newline=None).read()
    text = re.sub(r'\A"?sep=."?(?=\n)', "", text)  # Excel's hint. The header shows the separator too
    first = next((line for line in text.split("\n") if line.strip(' \t,;|"')), "")
    separator = max(",;\t|", key=first.count)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        rows: list[Row] = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise wrong(reader.line_num, f"This is not CSV: {error}.") from None
    if len(rows := [(line, cells) for line, cells in rows if any(cells)]) < 2:
        raise wrong(1, "Write the variables' names on the first line, and a line of values for each run below it.")
    (header_line, header), *body = rows
    for name in filter(None, header):
        if not NAME.fullmatch(name):
            fix = "The first line names the variables, like LR,BATCH, with no title or comment above it."
            raise wrong(header_line, f"{name[:60]!r} is not a variable's name. {fix}")
        if header.count(name) > 1:
            raise wrong(header_line, f"Two columns are named {name}. Keep one.")
    settings = []
    for line, cells in body:
        setting = dict.fromkeys(filter(None, header), "")
        for name, cell in zip(header + [""] * len(cells), cells, strict=False):
            if name:
                setting[name] = cell
            elif cell:
                fix = "Name every column on the first line, and put a value that has commas in double quotes."
                raise wrong(line, f"{cell[:60]!r} is in a column that has no name. {fix}")
        for name, value in setting.items():
            if problem := _flaw(name, value, separator):
                raise wrong(line, problem)
        settings.append(setting)
    return settings


def _flaw(name: str, value: str, separator: str) -> str:
    if not value:
        return f"{name} has no value. Fill in every cell, or remove the line."
    if "\n" in value:
        return f"The value of {name} runs over several lines. Close any quote that you open."
    if value == name:
        return f"{name} has its own name for a value. Give the names once, on the first line."
    if DECIMAL_COMMA.fullmatch(value) and (separator != "," or value.lstrip("-+").startswith("0,")):
        fix = f"If it is a number, write {value.replace(',', '.')}; if it is a list, put a space after the comma."
        return f"{name} is {value}, which looks like a decimal comma, and the job would get it as it is. {fix}"
    return ""
