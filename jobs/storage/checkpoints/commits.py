"""From the parts that nodes hand in to a checkpoint, which exists once every node has given its share."""

import itertools
import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from django.utils import timezone
from pydantic import ValidationError

from core import sql
from jobs import pulses
from jobs.locks import locked
from jobs.models import Attempt, Checkpoint, CheckpointPart, EndReason, Folder, Node, Phase, Run, SaveState
from jobs.scheduling import send
from jobs.storage.checkpoints import locations, manifests
from jobs.storage.checkpoints.parts import Part
from jobs.storage.history import note
from providers import stores
from skyfare import trees
from skyfare.errors import BadInput, Refused

MUTABLE = ("store", "closed", "round", "round_open", "workdir_round", "workdir_round_open")


def _parts(attempt: int, folder: str) -> list[CheckpointPart]:
    return sql.find(CheckpointPart, node__attempt=attempt, folder=folder, order="-sequence", defer=("changes",))


def receive(node: Node, part: Part, *, left_at: datetime | None = None) -> None:
    """`left_at` is for a part that its node left in the store. Sending one twice is harmless."""
    attempt = node.attempt
    save_state = locations.save_state_of(attempt)
    if not all(key.startswith(save_state.prefix) and trees.is_safe(key) for key in part.chunks.values()):
        raise BadInput("A chunk of the checkpoint is not in this attempt's slots.")
    facts = part.model_dump(include={"hooked", "step", "round", "final"})
    new = {"changes": part.changes(), "taken_at": (left_at or timezone.now()) - timedelta(seconds=part.age)}
    new |= {"folder": part.folder, "logs_only": part.logs_only}
    with locked(attempt.run_id) as run:
        _require_writer(save_state, left_at)
        by_node = defaultdict(list)
        for each in _parts(attempt.pk, part.folder):
            by_node[each.node_id].append(each)
        own = by_node[node.pk]
        if own and own[0].sequence > part.sequence:
            return
        if own and own[0].sequence == part.sequence:
            vars(own[0]).update(facts)
            sql.save(own[0], *facts)
        else:  # sequence 0 says that the node has changed nothing
            row = CheckpointPart(node=node, sequence=part.sequence, committed=not part.sequence, **facts, **new)
            own.insert(0, sql.insert(row))
        chosen = _whole_set(run, save_state, part.folder, by_node)
    if chosen:
        _commit(save_state, part.folder, chosen, left_at)


def close(save_state: SaveState) -> None:
    """Take in what a released attempt's nodes left in the store. After this it adds nothing."""
    if save_state.closed:
        return
    if save_state.store:
        store = stores.store_named(save_state.store)
        nodes = {node.rank: node for node in sql.find(Node, attempt=save_state.pk)}
        times = {}
        with suppress(FileNotFoundError):  # someone has deleted the bucket, and the run must still go on
            times = {item.key: item.modified for item in store.items(save_state.prefix)}
        for (rank, node), folder in itertools.product(nodes.items(), Folder):
            if left := times.get(key := locations.mailbox(save_state, rank, folder)):
                with suppress(FileNotFoundError, ValidationError, BadInput, Refused, trees.Damaged):
                    part = Part.model_validate_json(stores.read(store, key))
                    # With several nodes, even a part that is in a checkpoint may bring an answer to the next round.
                    if len(nodes) > 1 or not _is_committed(node, part):
                        node.attempt = save_state.attempt
                        receive(node, part, left_at=datetime.fromtimestamp(left, timezone.get_current_timezone()))
    with locked(save_state.attempt.run_id):
        save_state.closed = True
        sql.save(save_state, "closed")


def _is_committed(node: Node, part: Part) -> bool:
    return sql.exists(CheckpointPart, node=node.pk, folder=part.folder, sequence=part.sequence, committed=True)


def _require_writer(save_state: SaveState, left_at: datetime | None) -> None:
    """Rule 3, under the run's lock."""
    fresh = sql.get(SaveState, save_state.pk)
    vars(save_state).update({name: getattr(fresh, name) for name in MUTABLE})
    ((phase,),) = sql.execute("SELECT phase FROM jobs_attempt WHERE id = %s", save_state.pk)
    if save_state.closed or (not left_at and phase == Phase.RELEASED):
        raise Refused("This attempt has been superseded.", code="superseded")


def _whole_set(
    run: Run, save_state: SaveState, folder: str, by_node: dict[int, list[CheckpointPart]]
) -> list[CheckpointPart]:
    """A part from every node, with something new among them; or nothing yet. Each node's newest comes first."""
    if all(own[0].committed for own in by_node.values()):
        return []
    if save_state.attempt.num_nodes == 1:
        return [own[0] for own in by_node.values()]
    field = SaveState.ROUND[folder]
    save_round = getattr(save_state, field)
    if not getattr(save_state, f"{field}_open"):
        save_round += 1
        SaveState.objects.filter(pk=save_state.pk).update(**{field: save_round, f"{field}_open": True})
        pulses.bump(pulses.of_run(run.pk))
    if len(by_node) < save_state.attempt.num_nodes:
        return []
    # Nodes with a hook must be at one step. Those without must have looked at their folder since the round began.
    steps = [{part.step for part in own if part.hooked} for own in by_node.values() if own[0].hooked]
    common = set.intersection(*steps) if steps else {None}
    if not common:
        return []
    # The newest and not the highest, since a job's second training counts from 0 again.
    hooked = (part for own in by_node.values() if own[0].hooked for part in own if part.hooked)
    step = next((part.step for part in hooked if part.step in common), None)
    chosen = [next(part for part in own if not own[0].hooked or part.step == step) for own in by_node.values()]
    answered = all(part.hooked or part.final or part.round >= save_round for part in chosen)
    return chosen if answered and not all(part.committed for part in chosen) else []


def _commit(save_state: SaveState, folder: str, chosen: Sequence[CheckpointPart], left_at: datetime | None) -> None:
    attempt, store = save_state.attempt, locations.store_of(save_state)
    whole = sql.find(CheckpointPart, pk__in=[part.pk for part in chosen], order="-node__rank")
    if len(whole) < len(chosen):
        return
    base = manifests.read(getattr(attempt, Attempt.RESTORED[folder]))
    manifest, key = manifests.union(base, [part.changes for part in whole], store.name), None
    # A checkpoint folder that was emptied is no reason to give up the last checkpoint.
    if manifest["files"] or folder == Folder.WORKDIR:
        key = f"{save_state.prefix}manifest-{secrets.token_hex(8)}.json"
        sha = manifests.write(store, key, manifest)
    with locked(attempt.run_id) as run:
        _require_writer(save_state, left_at)
        if not _mark_committed(chosen, _parts(attempt.pk, folder)):
            return
        logs_only = all(part.logs_only for part in chosen if not part.committed)
        saved = {"saved_at": timezone.now()} if key and not logs_only else {}
        sql.update(SaveState, [save_state.pk], **{f"{SaveState.ROUND[folder]}_open": False}, **saved)
        if key is None:
            return
        last = sql.find(Checkpoint, run=run.pk, folder=folder, order="-number", limit=1)
        checkpoint = Checkpoint(
            run=run,
            attempt=attempt,
            folder=folder,
            logs_only=logs_only,
            number=last[0].number + 1 if last else 1,
            store=store.name,
            manifest_key=key,
            manifest_sha=sha,
            step=next((part.step for part in chosen if part.hooked), None),
            size=sum(entry.get("size", 0) for entry in manifest["files"]),
            taken_at=max(part.taken_at for part in chosen if not part.committed),
        )
        sql.insert(checkpoint)
        if left_at:
            note(run, f"{str(checkpoint).capitalize()} was saved while the server was away or busy.")
        if last and attempt.end_reason != EndReason.RECLAIMED:  # then `sweep` will, once the hurry is over
            send("prune_checkpoints", "long", run.pk)


def _mark_committed(chosen: Sequence[CheckpointPart], stored: Sequence[CheckpointPart]) -> bool:
    """Also deletes the parts that they outdate. False if another request was first."""
    committed = {part.pk: part.committed for part in stored}
    if any(part.pk not in committed for part in chosen) or all(committed[part.pk] for part in chosen):
        return False
    sql.update(CheckpointPart, [part.pk for part in chosen], committed=True)
    newest = {part.node_id: part.sequence for part in chosen}
    sql.delete(CheckpointPart, [part.pk for part in stored if part.sequence < newest[part.node_id]])
    return True
