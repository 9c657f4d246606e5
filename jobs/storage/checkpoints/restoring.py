"""Which checkpoint and which kept workdir an attempt starts from: the newest that are not damaged."""

from contextlib import suppress
from typing import Any

from django.db.models import Max, QuerySet

from core import sql
from jobs.locks import locked
from jobs.models import Attempt, Checkpoint, Folder, Phase, Run, SaveState
from jobs.storage.checkpoints import commits, locations, manifests
from jobs.storage.history import note
from skyfare.errors import Unavailable
from skyfare.spec import Task
from skyfare.trees import Damaged


def usable(run: Run, folder: str) -> QuerySet[Checkpoint]:
    return run.checkpoints.filter(folder=folder, pruned=False, damaged=False)


def close_released(run_id: int) -> None:
    for save_state in sql.find(SaveState, attempt__run=run_id, attempt__phase=Phase.RELEASED, closed=False):
        commits.close(save_state)


def has_something_for(source: Run, task: Task) -> bool:
    """Or will have: a run that has just been stopped may still be making its first save."""
    close_released(source.pk)
    saved = any(usable(source, folder).exists() for folder in _restored_by(task))
    return saved or source.attempts.filter(phase=Phase.DRAINING).exists()


def _restored_by(task: Task) -> list[str]:
    return [Folder.CHECKPOINT] if task.keep is False else Folder.values


def inherit(run: Run) -> None:
    """Give a run rows of its own for the checkpoints of the run that it resumes. The two then share those files."""
    assert run.resumed_from_id
    with locked(run.resumed_from_id) as source:  # so that they are not pruned meanwhile
        for folder in _restored_by(run.task):
            had = run.checkpoints.filter(folder=folder).aggregate(last=Max("number"))["last"] or 0
            for checkpoint in usable(source, folder).filter(number__gt=had):
                checkpoint.pk, checkpoint.run, checkpoint.attempt = None, run, None
                checkpoint.save()


def starting_point(attempt: Attempt, folder: str, damaged: int | None = None, why: str = "") -> dict[str, Any] | None:
    """Every node asks, and asks again with the number of a checkpoint that it found damaged."""
    save_state, field = locations.save_state_of(attempt), Attempt.RESTORED[folder]
    if save_state.began and (restored := getattr(attempt, field)) and damaged is None:  # another node has asked
        with suppress(Damaged):
            return manifests.signed(restored)
    close_released(attempt.run_id)
    if not save_state.began and attempt.run.resumed_from_id:
        _catch_up(attempt.run)
    while True:
        with locked(attempt.run_id) as run:
            fresh = sql.get(Attempt, attempt.pk)
            attempt.restored_id, attempt.restored_workdir_id = fresh.restored_id, fresh.restored_workdir_id
            if not sql.get(SaveState, attempt.pk).began:
                sql.update(SaveState, [attempt.pk], began=True)
                _choose(run, attempt)
            elif (bad := getattr(attempt, field)) and bad.number == damaged:
                run.checkpoints.filter(pk=bad.pk).update(damaged=True)
                _choose(run, attempt, folder)
                instead = getattr(attempt, field) or "the beginning"
                note(run, f"{str(bad).capitalize()} is damaged: {why}. Falling back to {instead}.")
        if (restored := getattr(attempt, field)) is None:
            return None
        try:
            return manifests.signed(restored)
        except Damaged as error:
            damaged, why = restored.number, str(error)


def _choose(run: Run, attempt: Attempt, only: str | None = None) -> None:
    newest = {each.folder: each for each in sql.find(Checkpoint, run=run.pk, pruned=False, damaged=False)}
    fields = {field: newest.get(folder) for folder, field in Attempt.RESTORED.items() if only in (None, folder)}
    for field, checkpoint in fields.items():
        setattr(attempt, field, checkpoint)
    sql.save(attempt, *fields)


def _catch_up(run: Run) -> None:
    """The run that this one resumes may have been making its last save when this one was submitted."""
    assert run.resumed_from_id
    if Attempt.objects.filter(run=run.resumed_from_id, phase=Phase.DRAINING).exists():
        raise Unavailable(f"{run.resumed_from} is still saving.")
    close_released(run.resumed_from_id)
    with locked(run.pk):
        if not run.attempts.filter(save_state__began=True).exists():
            inherit(run)
