"""Which files of a workdir stay behind: those that git would ignore, or those that a `.skyignore` names."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path, PurePosixPath
from typing import NamedTuple

# Not through pathspec, whose patterns also match all that is under a folder: `!folder/` brings too much back.
WILDCARDS = re.compile(r"(?<![^/])\*\*+/|(?<![^/])\*\*+$|\*+|\?|\[[!^]?\]?[^]]*\]|\\.|.", re.S)


class Rule(NamedTuple):
    base: str  # the folder that it speaks from, ending in a slash
    pattern: re.Pattern[str]
    only_folders: bool
    ignores: bool


class Ignores:
    """Call it as `trees.walk` does: with each path under `root`, and never with one under an ignored folder."""

    def __init__(self, root: Path) -> None:
        self._root = root = root.resolve()
        self._rules: dict[Path, list[Rule]] = {}  # for each folder, the strongest first
        self._tracked: set[str] = set()
        self._ignored_folders: set[str] = set()  # entered only for their tracked files
        self._name = ".skyignore" if (root / ".skyignore").is_file() else ".gitignore"
        outer: list[tuple[Path, Path]] = []
        top = _git(root, "rev-parse", "--show-toplevel") if self._name == ".gitignore" else ""
        # A workdir that its repository ignores whole was still asked for, so only its own rules count.
        if top and (root == Path(top) or not _git(Path(top), "check-ignore", "--no-index", str(root))):
            outer = [(folder, folder / ".gitignore") for folder in root.parents if folder.is_relative_to(top)]
            personal = _git(root, "config", "--path", "core.excludesFile")
            config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
            outer += [(Path(top), root / _git(root, "rev-parse", "--git-path", "info/exclude"))]
            outer += [(Path(top), Path(personal) if personal else config / "git" / "ignore")]
            for path in _git(root, "ls-files", "-z", "--recurse-submodules").split("\0"):
                self._tracked.update([path, *map(str, PurePosixPath(path).parents)])
        self._rules[root.parent] = [rule for base, file in outer for rule in _read(base, file)]

    def __call__(self, path: str, is_folder: bool) -> bool:
        ignored = path.rpartition("/")[0] in self._ignored_folders or self._matches(self._root / path, is_folder)
        if ignored and is_folder:
            self._ignored_folders.add(path)
        return ignored and path not in self._tracked

    def _matches(self, file: Path, is_folder: bool) -> bool:
        path = file.as_posix()
        for rule in self._rules_in(file.parent):
            if (is_folder or not rule.only_folders) and rule.pattern.fullmatch(path[len(rule.base) :]):
                return rule.ignores
        return False

    def _rules_in(self, folder: Path) -> list[Rule]:
        if folder not in self._rules:
            self._rules[folder] = _read(folder, folder / self._name) + self._rules_in(folder.parent)
        return self._rules[folder]


def _read(base: Path, file: Path) -> list[Rule]:
    if not file.is_file():
        return []
    data = file.read_bytes()
    wide = data[:2] in (b"\xff\xfe", b"\xfe\xff")  # as PowerShell writes it
    rules = []
    for line in re.split(r"\r\n|\r|\n", data.decode("utf-16" if wide else "utf-8-sig", "surrogateescape")):
        line = re.sub(r"(?<!\\) +$", "", line)
        if not line or line.startswith("#"):
            continue
        glob = line.removeprefix("!").removesuffix("/")
        anywhere = "" if "/" in glob else "(?:.*/)?"
        try:
            pattern = re.compile(anywhere + WILDCARDS.sub(_translate, glob.removeprefix("/")), re.S)
        except re.error:
            continue  # git, too, matches nothing with a broken pattern
        rules.append(Rule(base.as_posix().rstrip("/") + "/", pattern, line.endswith("/"), not line.startswith("!")))
    return rules[::-1]


def _translate(match: re.Match[str]) -> str:
    token, whole_part = match[0], match.string[: match.start()][-1:] in ("", "/")
    if token.startswith("**") and token.endswith("/"):
        return "(?:.*/)?"
    if token.startswith("**") and whole_part and match.end() == len(match.string):
        return ".+"
    if token[0] in "*?":
        return "[^/]*" if token[0] == "*" else "[^/]"
    if token[0] == "[" and len(token) > 1:
        return "(?!/)[" + re.sub("^!", "^", token[1:]).replace("[", r"\[")
    return "(?!)" if token in ("[", "\\") else re.escape(token[-1])


def _git(folder: Path, *arguments: str) -> str:
    """Empty outside a repository, or without git."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(done.stdout).rstrip("\r\n")
