"""What the checkpoint folder and the workdir share: a restore, and an upload of chunks first and their list last."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from skyfare import filetypes, trees
from skyfare.agent.chunks import Uploader
from skyfare.agent.machine import Machine
from skyfare.agent.snapshots import Changed, Listing, Snapshot
from skyfare.agent.writers import Writers
from skyfare.errors import SkyfareError, Unavailable
from skyfare.meter import Meter

FULL_BYTES = 16 * 2**20
PROGRESS_SECONDS = 30  # between a long save's lines, which share the job's log
TICK_SECONDS = 0.02  # outlasts a tick of the disk's clock, so that a later write shows in a file's time
_sequence = itertools.count(int(time.time()) % 2**30)  # so that it goes on rising if the agent starts again
Say = Callable[[str], None]
Wrote = Callable[[str, "trees.Mark | None"], bool]  # whether a job made the path so, or with no mark deleted it


class FolderSync:
    """A node's part of a checkpoint is what it has changed since it restored. A subclass says when to take one."""

    name: str  # as the server knows the folder
    failure: str

    def __init__(self, machine: Machine, writers: Writers, folder: Path) -> None:
        self.machine, self.writers, self.folder = machine, writers, folder
        self.problem = ""  # why the folder is not committed
        self.succeeded = False  # the job has, so it has finished its files, even on a full disk
        self.finished: list[Wrote] = []  # the same for a cluster: one for each of its jobs that has succeeded
        self.say: Say = lambda _: None  # to the log of the job
        self._uploader = Uploader(machine.link, machine.rank, self.name)
        self._start: Listing = {}  # the folder once it was restored
        self._saved: Listing = {}  # the folder as `_part` has it
        self._entries: dict[str, trees.Entry] = {}  # for the difference between those two
        self._pack_sizes: dict[str, int] = {}
        self._part: dict[str, Any] = {"sequence": 0, "hooked": False, "step": None, "round": 0, "final": False}
        self._part.update(folder=self.name, files=[], deleted=[], chunks={})
        self._delivered = True
        self._taken_at = self._calm_at = time.monotonic()
        self._misses = 0
        self._copy_all = False
        self._saving = threading.Lock()

    def save(self, *, final: bool = False, still: bool = False) -> bool:
        """Commit what has changed and is at rest. Returns whether what is there now is committed.

        `still` says that the job is frozen or gone, and `final` that this node will change nothing more.
        """
        with self._saving:
            try:
                complete = self._update_part(final, still or final)
                self._deliver()
            except Changed:
                self._misses += 1
                return False
            except (OSError, SkyfareError) as error:
                if not self.machine.link.is_passing(error):
                    self.problem = self.problem or f"{self.failure} {error}"
                    self.machine.link.remark(self.problem)
                return False
            self.problem, self._misses, self._calm_at = "", 0, time.monotonic()
            return complete

    def _update_part(self, final: bool, still: bool) -> bool:
        """Returns whether nothing was held back for a later look."""
        raise NotImplementedError

    def _download(
        self, into: Path, say: Say, doing: str, wanted: Callable[[dict[str, Any]], list[trees.Entry]]
    ) -> dict[str, Any]:
        """The server names the checkpoint, and the one before it if we find that damaged. Returns its last reply."""
        link, asked = self.machine.link, {"folder": self.name}
        while checkpoint := (reply := link.post("restore", asked))["checkpoint"]:
            meter = Meter(doing.format(**checkpoint), checkpoint["size"], say)
            fetch = meter.counting(trees.fetcher(checkpoint["urls"], link.downloader(checkpoint["urls"], self._urls)))
            try:
                trees.restore(into, wanted(checkpoint), fetch, self.machine.places())
                self._uploader.restored = set(checkpoint["urls"])
                break
            except trees.Damaged as error:
                shutil.rmtree(into)
                asked.update(damaged=checkpoint["number"], why=ascii(str(error))[1:-1][:1000])
            except BaseException:
                shutil.rmtree(into, ignore_errors=True)  # or a cluster's next job would take it for whole
                raise
        return reply

    def _urls(self) -> dict[str, str]:
        checkpoint = self.machine.link.post("restore", {"folder": self.name})["checkpoint"]
        return checkpoint["urls"] if checkpoint else {}

    def _stock_slots(self) -> None:
        with self._saving, contextlib.suppress(SkyfareError):
            if self._delivered and self.machine.deadline is None:
                self._uploader.stock(len(self._uploader.keys))

    def _without_doubtful(self, view: Listing) -> Listing:
        """Files that were written on a full disk may have been cut short. Raises if no others have changed."""
        if self.succeeded or shutil.disk_usage(self.folder).free >= FULL_BYTES:
            return view
        changed = self._unsaved(view).keys() | (self._saved.keys() - view.keys())
        doubtful = {path for path in changed if not any(wrote(path, view.get(path)) for wrote in self.finished)}
        if doubtful == changed:
            raise OSError(f"The disk of node {self.machine.rank} is full. Raise `resources.disk_size`.")
        return self._holding_back(view, doubtful)

    def _unsaved(self, listing: Listing) -> Listing:
        return {path: mark for path, mark in listing.items() if mark != self._saved.get(path)}

    def _holding_back(self, listing: Listing, paths: Collection[str]) -> Listing:
        """The listing, with these paths as they were last saved."""
        if not paths:
            return listing
        view = {path: mark for path, mark in listing.items() if path not in paths}
        folders = {folder for path in view for folder in trees.folders_of(path)}
        for path in (path for path in paths if path in self._saved):
            if path not in folders and not any(map(view.get, trees.folders_of(path))):  # a name is a file or a folder
                view[path] = self._saved[path]
        return view

    @contextlib.contextmanager
    def _snapshot(self, view: Listing, listing: Listing) -> Iterator[Snapshot]:
        """Of what is new in `view`, and of the few files that alone keep a large pack in the store."""
        fresh = {path: mark for path, mark in self._unsaved(view).items() if mark != self._start.get(path)}
        packed = {path: entry for path, entry in self._entries.items() if "pack" in entry and path not in fresh}
        used: Counter[str] = Counter()
        for path in packed.keys() & view.keys():
            used[packed[path]["pack"]] += packed[path]["size"]
        for path in packed.keys() & view.keys():
            pack = packed[path]["pack"]
            if used[pack] < self._pack_sizes[pack] / 4 and view[path] == listing.get(path):
                fresh[path] = view[path]
        with contextlib.closing(Snapshot(self.folder, self.machine.root / f"spool-{self.name}", fresh)) as snapshot:
            snapshot.hold(copy_all=self._copy_all)
            yield snapshot

    def _upload(self, snapshot: Snapshot, view: Listing, give_way: Callable[[], object] = bool) -> dict[str, Any]:
        """Returns the new part's fields."""
        taken_at, lost = time.monotonic(), snapshot.missed | snapshot.unreadable
        try:
            total = sum(size for _, size in snapshot.sources.values())
            meter = Meter(f"Saving the {self.name}", total, self.say, then_every=PROGRESS_SECONDS)
            chunks = self._uploader.send(snapshot.sources, give_way, meter.add)
            if meter.has_spoken:
                meter.finish()
            snapshot.verify()
        except Changed:
            self._copy_all = True  # this job writes over its files faster than they upload
            raise
        fresh = {path: entry for path, entry in snapshot.entries.items() if path not in lost}
        for path, entry in fresh.items():
            if "pack" in entry:
                size, (entry["pack"],) = snapshot.sources[entry["pack"]][1], chunks[entry["pack"]]
                self._pack_sizes[entry["pack"]] = size
            elif "link" in entry:
                entry.update(self._portable(entry))
            elif "size" in entry:
                entry["chunks"] = chunks.get(path, [])
        changed = [path for path, mark in view.items() if mark != self._start.get(path)]
        self._entries = {path: fresh.get(path) or self._entries[path] for path in changed}
        files, keys = list(self._entries.values()), self._uploader.keys
        # The server may prune any chunk of ours that this part does not name.
        self._uploader.keys = {sha: keys[sha] for entry in files for sha in trees.chunks_of(entry) if sha in keys}
        self._pack_sizes = {entry["pack"]: self._pack_sizes[entry["pack"]] for entry in files if "pack" in entry}
        self._saved, self._taken_at = view, taken_at
        return {
            "sequence": next(_sequence),
            "files": files,
            "deleted": sorted(self._start.keys() - view.keys()),
            "chunks": dict(self._uploader.keys),
            "logs_only": all(filetypes.is_log(path) or "folder" in entry for path, entry in fresh.items()),
        }

    def _portable(self, entry: trees.Entry) -> trees.Entry:
        """A link's target in a form that holds on the next machine, where the folders may be elsewhere."""
        own = os.path.dirname(entry["path"]) or "."
        target = os.path.normpath(self.folder / own / entry["link"])
        for name, place in self.machine.places().items():
            for base in (place, os.path.realpath(place)):
                if f"{target}/".startswith(f"{base}/"):
                    if name != self.name:
                        return {"within": name + target[len(base) :]}
                    return {"link": os.path.relpath(target, f"{base}/{own}")} if entry["link"][0] == "/" else {}
        return {}

    def _set_part(self, changes: dict[str, Any], facts: dict[str, Any]) -> None:
        """With several nodes, the server also needs to hear that nothing has changed."""
        if changes or (not self.machine.alone and any(self._part[name] != facts[name] for name in facts)):
            self._part, self._delivered = {**self._part, **changes, **facts, "posted": False}, False

    def _deliver(self) -> None:
        """On notice the part goes to the store first. The next attempt looks there, so then the save is made."""
        if self._delivered:
            return
        for send_metrics in () if self._part.get("logs_only", True) else list(self.machine.before_save.values()):
            send_metrics(lambda: self.machine.deadline is not None)
        part, link = {**self._part, "age": time.monotonic() - self._taken_at}, self.machine.link
        in_store = False
        if self.machine.deadline is not None:
            with contextlib.suppress(SkyfareError):  # the server may still take it
                in_store = self._leave_in_store(part)
        can_leave = in_store or (self._uploader.mailbox and self.machine.deadline is None)
        try:
            (link.ask_briefly if can_leave else link.ask)("POST", f"nodes/{self.machine.rank}/checkpoint", part)
        except Unavailable:
            if not self._leave_in_store(part) or self.machine.deadline is None:
                raise
        self._delivered = True

    def _leave_in_store(self, part: dict[str, Any]) -> bool:
        if self._uploader.mailbox and not self._part["posted"]:
            self.machine.link.upload(self._uploader.mailbox, json.dumps(part).encode())
            self._part["posted"] = True
        return self._part["posted"]

    def _remember(self, **more: Any) -> None:
        """For a cluster that is stopped and started: its disk is then newer than the store, and nothing is restored."""
        if self.writers.lasting:
            self._memory.with_suffix(".draft").write_text(json.dumps({"start": self._start, **more}))
            self._memory.with_suffix(".draft").replace(self._memory)

    def _recall(self) -> dict[str, Any] | None:
        if not self._memory.exists():
            return None
        memory = json.loads(self._memory.read_text())
        self._start = self._saved = {path: trees.Mark(*mark) for path, mark in memory["start"].items()}
        return memory

    @property
    def _memory(self) -> Path:
        return self.machine.root / f"restored-{self.name}.json"
