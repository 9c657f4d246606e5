"""One log for each command, whichever nodes wrote it. It is read by byte offset. Writing needs the run's lock.

Past its run's limit a log loses its middle. The offsets of the rest stay as they were, so it then has a hole.
"""

import logging
import secrets
from typing import NamedTuple

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Max, QuerySet, Sum

from core import disk, sql
from jobs import pulses
from jobs.models import Command, Execution, Kind, LogChunk, Phase, Run, Stage
from providers import stores
from providers.errors import ProviderError
from skyfare.errors import NotFound, SkyfareError
from skyfare.meter import size_text

SEGMENT_BYTES = 2**20
PAGE_BYTES = 2**20
BULK_BYTES = 2**16  # a piece of this size goes straight to the store
KEPT_SHARE = 0.45  # of the limit at each end, so that a log is not cut again with every piece
SHORTEST_CUT = 200  # bytes: more than the line that takes its place
LAST_WORDS_BYTES = 2**14  # of a job that has ended, which even a full disk takes
SPARE_BYTES = 8 * 2**20  # of a full disk's reserve, for longer last words
GROW = "UPDATE jobs_command SET log_size = log_size + %s"
NEW_CHUNK = """INSERT INTO jobs_logchunk (command_id, "end", size, data, store, key)
    SELECT id, log_size, %s, %s, %s, %s FROM jobs_command WHERE id = %s"""
SIZE = "SELECT log_size, ended_at FROM jobs_command WHERE id = %s"
WRITTEN = "SELECT sum(log_size) FROM jobs_command WHERE run_id = (SELECT run_id FROM jobs_command WHERE id = %s)"
FOLLOWING = """command_id = %s AND "end" > %s
    AND "end" < (SELECT min("end") FROM jobs_logchunk WHERE command_id = %s AND "end" > %s) + %s
    ORDER BY "end" LIMIT 2000"""
log = logging.getLogger(__name__)


class Stowed(NamedTuple):
    store: str
    key: str


class Page(NamedTuple):
    start: int  # past the offset that was asked for, if that is in a hole
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


def command_of(run: Run, number: int | None) -> Command:
    """The last, unless a number is given."""
    numbered = run.commands.filter(number=number) if number else run.commands.all()
    if command := numbered.only("number", "run").last():
        return command
    raise NotFound(f"{run} has no such command.", code="no_such_run")


def _append(command_id: int, data: bytes, stowed: Stowed | None = None) -> None:
    sql.execute(f"{GROW} WHERE id = %s", len(data), command_id)
    _add_chunk(command_id, data, stowed)


def _add_chunk(command_id: int, data: bytes, stowed: Stowed | None = None) -> None:
    sql.execute(NEW_CHUNK, len(data), None if stowed else data, *(stowed or ("", "")), command_id)
    pulses.bump(pulses.of_log(command_id))


def remark(run: Run, text: str) -> None:
    """A line of Skyfare's own. On a cluster, it goes to the jobs that are under way."""
    data, which = _own_line(text), " AND ended_at IS NULL" * (run.kind == Kind.CLUSTER)
    for (command_id,) in sql.execute(f"{GROW} WHERE run_id = %s{which} RETURNING id", len(data), run.pk):
        _add_chunk(command_id, data)


def remark_on(command_id: int, text: str) -> None:
    _append(command_id, _own_line(text))


def _own_line(text: str) -> bytes:
    return f"[skyfare] {text}\n".encode()


def extent(command: Command) -> tuple[int, bool]:
    """The log's size now, and whether nothing will follow."""
    size, ended_at = sql.execute(SIZE, command.pk)[0]
    if not ended_at:
        return size, False
    writing = command.executions.filter(stage__lt=Stage.EXITED, node__attempt__phase__in=(Phase.LIVE, Phase.DRAINING))
    return (size, False) if writing.exists() else (sql.execute(SIZE, command.pk)[0][0], True)


def stow(execution: Execution, offset: int, data: bytes) -> Stowed | None:
    """Puts a large piece in the store, before the run is locked. One that is sent again gets the same key."""
    if offset < execution.log_offset:
        return None
    key = f"logs/{execution.command_id}/{execution.pk}-{offset:015d}-{len(data)}"
    try:
        (store := stores.default_store()).put(key, data)
    except (OSError, ProviderError, SkyfareError) as error:  # the database holds it until the store is back
        log.debug("Could not store a piece of a log: %s", error)
        return None
    return Stowed(store.name, key)


def room_for_last_words() -> int:
    """How much of a finished job's output the database takes while the disk is full. Each leaves most to the next."""
    held = LogChunk.objects.filter(key="", size__gt=LAST_WORDS_BYTES).aggregate(size=Sum("size"))["size"] or 0
    return max(LAST_WORDS_BYTES, (SPARE_BYTES - held) // 4)


def receive(execution: Execution, offset: int, data: bytes, stowed: Stowed | None = None) -> int:
    """Stores the new part of a node's output, and returns the offset that the node continues from."""
    if execution.log_offset < offset + len(data):
        if (missing := offset - execution.log_offset) > 0:  # or else the database was restored from a backup
            why = ", because the server's disk was full" if disk.is_full() else ""
            remark_on(execution.command_id, f"{missing} bytes are missing{why}.")
        known = max(0, execution.log_offset - offset)
        _append(execution.command_id, data[known:], None if known else stowed)
        execution.log_offset = offset + len(data)
        sql.save(execution, "log_offset")
        if settings.LOG_MB and (not offset or offset // SEGMENT_BYTES != execution.log_offset // SEGMENT_BYTES):
            _keep_within_limit(execution.command_id)
    return execution.log_offset


def _keep_within_limit(command_id: int) -> None:
    """The logs of a cluster's jobs share the limit. The longest gives way, and where all are short the oldest do."""
    limit, theirs = settings.LOG_MB * 1e6, Command.objects.filter(run__commands=command_id)
    if sql.execute(WRITTEN, command_id)[0][0] <= limit:
        return
    kept = dict(LogChunk.objects.filter(command__in=theirs).values_list("command").annotate(Sum("size")))
    if (excess := sum(kept.values()) - limit) <= 0:
        return
    longest = max(kept, key=kept.__getitem__)
    if (excess := excess - _cut_middle(longest, KEPT_SHARE * max(kept[longest] - excess, limit / len(kept)))) <= 0:
        return
    excess += (1 - 2 * KEPT_SHARE) * limit  # so that this is not done again for every job
    ended = theirs.exclude(ended_at=None).exclude(pk=command_id).order_by("number")
    for pk, size in ended.values_list("pk", "log_size"):
        if excess > 0 and kept.get(pk, 0) > SHORTEST_CUT:
            excess -= _leave_out(pk, 0, size, "a cluster's oldest jobs lose theirs")


def _cut_middle(command_id: int, each_end: float) -> int:
    ends = list(LogChunk.objects.filter(command=command_id).order_by("end").values_list("end", flat=True))
    head = max((end for end in ends if end <= each_end), default=ends[0])
    tail = next((end for end in ends[:-1] if end >= ends[-1] - each_end), max(ends[-2:-1], default=0))
    return _leave_out(command_id, head, tail, "its beginning and its end") if tail - head > SHORTEST_CUT else 0


def _leave_out(command_id: int, start: int, end: int, which: str) -> int:
    """Returns the bytes that this frees."""
    why = f"A run keeps {size_text(settings.LOG_MB * 1e6)} of log: {which}."
    remark = b"\n" * bool(start) + f"[skyfare] {size_text(end - start)} of output are left out here. {why}\n".encode()
    chunks = LogChunk.objects.filter(command=command_id, end__gt=start, end__lte=end)
    freed = sum(chunks.values_list("size", flat=True)) - len(remark)
    remove(chunks)
    LogChunk.objects.create(command_id=command_id, end=end, size=len(remark), data=remark)
    return freed


def remove(chunks: QuerySet[LogChunk]) -> None:
    """Their objects go once the transaction has committed."""
    stored = list(chunks.exclude(key="").values_list("store", "key"))
    for name in {store for store, _ in stored}:
        keys = [key for store, key in stored if store == name]
        transaction.on_commit(lambda name=name, keys=keys: stores.store_named(name).delete(keys), robust=True)  # type: ignore[misc]
    chunks.delete()


def read(command: Command, offset: int, limit: int = PAGE_BYTES) -> bytes:
    return page(command, offset, limit).data


def page(command: Command, offset: int, limit: int = PAGE_BYTES) -> Page:
    """What comes next from this offset on, as far as the next hole."""
    try:
        return _page(command, offset, limit)
    except FileNotFoundError:  # it was cut out just now
        return _page(command, offset, limit)


def _page(command: Command, offset: int, limit: int) -> Page:
    chunks = sql.select(LogChunk, FOLLOWING, command.pk, offset, command.pk, offset, limit + 4 * SEGMENT_BYTES)
    start, found = max(offset, chunks[0].end - chunks[0].size) if chunks else offset, bytearray()
    for chunk in chunks:
        if len(found) >= limit or chunk.end - chunk.size > start + len(found):
            break
        data = stores.read(stores.store_named(chunk.store), chunk.key) if chunk.key else bytes(chunk.data or b"")
        found += data[max(0, start - (chunk.end - chunk.size)) :]
    return Page(start, bytes(found[:limit]))


def page_before(command: Command, offset: int, limit: int) -> Page:
    """What comes last before this offset, back to the last hole."""
    start = max(0, offset - limit)
    found = page(command, start, offset - start)
    if found.start >= offset > 0:
        earlier = LogChunk.objects.filter(command=command, end__lte=start).aggregate(end=Max("end"))["end"]
        return page_before(command, earlier, limit) if earlier else Page(offset, b"")
    if found.end < offset and found.end < (later := page(command, found.end, limit)).start < offset:
        found = later
    return Page(found.start, found.data[: offset - found.start])


def archive() -> None:
    """Move output from the database to the store, once there is a segment of it or its command has ended."""
    fresh = LogChunk.objects.filter(key="").values("command", "command__ended_at")
    for row in list(fresh.annotate(bytes=Sum("size"), chunks=Count("pk"))):
        while row["bytes"] >= SEGMENT_BYTES or row["chunks"] >= 1000 or (row["command__ended_at"] and row["chunks"]):
            size, count = _archive_segment(row["command"])
            row["bytes"], row["chunks"] = (row["bytes"] - size, max(0, row["chunks"] - count)) if count else (0, 0)


def _archive_segment(command_id: int) -> tuple[int, int]:
    fresh = LogChunk.objects.filter(command=command_id, key="").order_by("end")
    size = end = newest = 0
    for pk, chunk_end, chunk_size in fresh.values_list("pk", "end", "size")[:5000]:
        if size >= SEGMENT_BYTES or (size and chunk_end - chunk_size != end):  # a stored piece or a hole is between
            break
        size, end, newest = size + chunk_size, chunk_end, max(newest, pk)
    chunks = fresh.filter(end__lte=end, pk__lte=newest)
    pieces = [bytes(data or b"") for data in chunks.values_list("data", flat=True)]
    if not size or sum(map(len, pieces)) != size:  # another worker is at it
        return 0, 0
    store, key = stores.default_store(), f"logs/{command_id}/{end:015d}-{secrets.token_hex(4)}"
    store.put(key, b"".join(pieces))
    with transaction.atomic():
        if chunks.delete()[0] == len(pieces):
            LogChunk.objects.create(command_id=command_id, end=end, size=size, store=store.name, key=key)
            return size, len(pieces)
        transaction.set_rollback(True)
    store.delete([key])
    return 0, 0
