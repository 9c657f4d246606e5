"""Output as lines of plain text, and the trackers' addresses in it."""

from __future__ import annotations

import re

LONGEST_LINE = 2**14
COLOURS = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
LINKS = re.compile(r"\x1b\]8;[^;\x1b\x07]{0,100};|\x1b\\|\x07")  # a terminal's hyperlink keeps its address
ENDINGS = re.compile(rb"([\r\x08]+\n?|\n)")
ADDRESS = re.compile(r"https?://[\w.:\[\]-]{1,200}/[\w./#%~+=&?-]{1,280}", re.ASCII)
TRACKERS = {
    "W&B": re.compile(r"https?://[\w.-]*wandb\.[\w.:-]+/[^/]+/[^/]+/runs/[\w.-]*\w"),
    "MLflow": re.compile(r"\S+/experiments/\d+/runs/[0-9a-f]{32}"),
    "Comet": re.compile(r"https?://[\w.-]*comet\.[\w.:-]+/[^/]+/[^/]+/[0-9A-Za-z]{32,50}"),
}
OWN_WANDB = re.compile(r"\S+/runs/[\w.-]*\w")


class Lines:
    """Each state of a progress bar is a line. One that is split between two pieces waits for its end."""

    def __init__(self) -> None:
        self._rest, self._returned = b"", False

    def feed(self, data: bytes) -> list[tuple[str, bool]]:
        """Each line, and whether it is drawn over another or is about to be drawn over."""
        *parts, rest = ENDINGS.split(self._rest + data)
        self._rest, lines = rest[:LONGEST_LINE], []
        for line, ending in zip(parts[::2], parts[1::2]):
            returns = not ending.endswith(b"\n")
            if line:
                lines.append((plain(line), self._returned or returns))
            self._returned = returns
        return lines


def plain(line: bytes) -> str:
    text = line[:LONGEST_LINE].decode(errors="replace")
    return LINKS.sub(" ", COLOURS.sub("", text)) if "\x1b" in text else text


def tracker_links(line: str) -> dict[str, str]:
    """Each address with its tracker's name. What follows the run's id goes, since it may hold a key."""
    links = {}
    for address in ADDRESS.findall(line)[:5]:
        for tracker, pattern in TRACKERS.items():
            if found := pattern.match(address):
                links[found[0]] = tracker
        if line.startswith("wandb: ") and "View run" in line and (found := OWN_WANDB.match(address)):
            links[found[0]] = "W&B"
    return links
