"""A sweep through each door: the CLI, Python, REST and the form."""

import html
import json
import shlex

import pytest

import skyfare
from core.fields import unseal
from jobs.models import Run, State, Sweep, Upload
from skyfare.cli import main
from skyfare.errors import BadInput, Refused
from tests.cast import post
from tests.doors import as_member, confirmation_in, launch_form, set_market  # noqa: F401

TASK = {"resources": {"accelerators": "A100:8"}, "envs": {"LR": "0.1", "SET": "a"}, "run": "train"}
LIMITS = {"max_parallel": 2, "max_cost": "50", "maximize": "accuracy", "halve_from": 10}
FLAGS = [word for name, value in LIMITS.items() for word in (f"--{name.replace('_', '-')}", str(value))]
BOXES = {"accelerators": "A100:8", "run": "train", "envs": "LR=0.1\nSET=a", "experiment": "study", "key": "k"}
BOXES |= {"sweep_grid": "LR=1e-3,007\n", "sweep_settings": "SET\ntrue", "sweep_metric": "accuracy"}
BOXES |= {"sweep_goal": "maximize", "sweep_max_parallel": "2", "sweep_max_cost": "50", "sweep_halve_from": "10"}
pytestmark = pytest.mark.usefixtures("as_member")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "task.json").write_text(json.dumps(TASK))
    (tmp_path / "settings.csv").write_text("SET\ntrue\n")

    def run(*words, status=0):
        assert main(list(words)) == status, capsys.readouterr()
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


def test_every_door_stores_the_same_sweep(cast, cli):
    grid = {"LR": ["1e-3", "007"]}
    words = ["--grid", "LR=1e-3,007", "task.json", "--settings", "settings.csv", "--experiment", "study", *FLAGS]
    assert "2 runs, which differ in LR" in cli("sweep", *words, "--dry-run") and not Run.objects.exists()
    found = cli("sweep", *words, "--detach", "--json")
    assert [run["params"] for run in found["runs"]] == [{"LR": "1e-3", "SET": "true"}, {"LR": "007", "SET": "true"}]
    runs = skyfare.sweep(skyfare.Task(**TASK), grid=grid, settings=[{"SET": True}], experiment="study", **LIMITS)
    assert [run.name for run in runs] == [run.name for run in Sweep.objects.latest("pk").runs.order_by("pk")]
    body = {"task": TASK, "grid": grid, "settings": "SET\ntrue", "experiment": "study", **LIMITS}
    for _ in range(2):
        assert len(post(cast.member, "sweeps/", body, **{"Idempotency-Key": "once"}).json()["submitted"]) == 2
        assert launch_form(cast.member, BOXES).url == "/experiments/study/?team=vision"
    command = cast.member.post("/runs/new/preview/", BOXES).context["command"]
    assert "Submitted 2 runs" in cli(*shlex.split(command)[1:], "--detach")

    fields = "experiment", "max_parallel", "max_cost", "metric", "maximize", "halve_from"
    assert list(Sweep.objects.values_list(*fields)) == [("study", 2, 50, "accuracy", True, 10)] * 5
    stored = [run.commands.get().task.envs for run in Run.objects.order_by("pk")]
    assert stored == [run["params"] for run in found["runs"]] * 5


def test_one_quote_binds_the_whole_sweep(cast):
    task = skyfare.Task(**TASK, expected_duration="2h", experiment="study")
    changes = [{"resources": {"accelerators": gpus}} for gpus in ("A100:8", "A100:8", "L4:1")]
    a100, l4 = "gcp,us-central1-a,a2-highgpu-8g,A100,8,on-demand,10,9", "gcp,us-central1-a,g2,L4,1,on-demand,{},9"
    set_market(a100, l4.format(1))
    quote = skyfare.quote_sweep(task, changes, max_parallel=2)
    assert (quote["price_per_hour"], [each["runs"] for each in quote["needs"]]) == ("20.00", [2, 1])
    assert 42 <= float(quote["expected_cost"]) < 43
    set_market(a100, l4.format(2))
    with pytest.raises(Refused, match=r"risen from \$1.00/hr to \$2.00/hr.*\(Run 3\)"):
        skyfare.sweep(task, changes, quote=quote)

    shown = confirmation_in(cast.member.post("/runs/new/preview/", BOXES))
    page = cast.member.post("/runs/new/", {**BOXES, "sweep_grid": "LR=1,2,3", "confirmation": shown})
    assert "not for these 3 runs" in page.text and "A sweep of 3 runs" in page.text and not Run.objects.exists()


def test_files_are_sent_once_for_all_runs_that_name_them_and_secrets_stay_sealed(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
    task = skyfare.Task(**TASK, experiment="study", secrets={"KEY": "hidden"}, workdir=str(tmp_path))
    skyfare.sweep(task, grid={"LR": [1, 2, 3]})
    assert Upload.objects.get().commands.count() == 3
    assert all(unseal(run.commands.get().secrets) == {"KEY": "hidden"} for run in Run.objects.all())
    assert "hidden" not in str(list(Run.objects.values("document", "commands__document")))

    task = task.overridden(file_mounts={"/set": f"{tmp_path}/$SET", "/out": {"name": "out-$SET"}})
    with pytest.raises(BadInput, match=r"There is no file or folder .*/c\b.*\(SET=c\)"):
        skyfare.sweep(task, grid={"SET": ["a", "c"]})
    skyfare.sweep(task, grid={"LR": [1, 2], "SET": ["a", "b"]})
    commands = [run.commands.get() for run in Sweep.objects.latest("pk").runs.order_by("pk")]
    assert commands[0].upload == commands[2].upload != commands[1].upload == commands[3].upload
    assert [each.mounts.get().label for each in commands] == ["out-a", "out-b"] * 2


def test_what_cannot_be_swept_is_refused_and_nothing_is_stored(cast, cli, tmp_path):
    (tmp_path / "stages.yaml").write_text("run: a\n---\nrun: b\n")
    (tmp_path / "service.json").write_text(json.dumps({**TASK, "service": {"readiness_probe": "/"}}))
    named = ["--experiment", "study", "--grid", "LR=1,2"]
    for words, message in [
        (["task.json", *named, "-c", "box"], "no cluster"),
        (["stages.yaml", *named], "is a pipeline of 2 tasks"),
        (["service.json", *named], "cannot be swept"),
        (["task.json", "--grid", "LR=1,2"], "Name one with --experiment"),
        (["task.json", *named, "--env", "LR=3"], "LR is swept"),
    ]:
        assert message in cli("sweep", *words, status=2)
    for body in ({"grid": {"LR": "1,2"}}, {"grid": {"LR": [None]}}, {"settings": [1]}, {"changes": [{"envs": 1}]}):
        assert post(cast.member, "sweeps/", {"task": TASK, "experiment": "study", **body}).status_code == 400
    form = launch_form(cast.member, {**BOXES, "sweep_grid": "LRR=1,2"}).context["form"]
    assert "Did you mean `LR`?" in html.unescape(form.errors["sweep_grid"][0])
    assert not Run.objects.exists()


def test_failed_runs_are_retried_together_and_a_stopped_one_is_continued(cli):
    failed, stopped, done = skyfare.sweep(skyfare.Task(**TASK), grid={"LR": [1, 2, 3]}, experiment="a/b", max_cost=5)
    for run, state in ((failed, State.FAILED), (stopped, State.CANCELLED), (done, State.SUCCEEDED)):
        ended = {"state": state, "ended_at": run.json["created_at"], "stopped_at_step": 9 if run is stopped else None}
        Run.objects.filter(name=run.name).update(**ended)
    found = cli("retry", "--experiment", "a/b", "--max-cost", "8", "--max-parallel", "1", "--json")
    assert (found["retried"], found["sweeps"][0]["max_cost"]) == ([failed.name], "8.00")
    assert "Continued by member. Waiting for its turn in its sweep, which runs 1 at" in cli("continue", stopped.name)
    assert [run.state for run in (failed, stopped, done)] == ["queued", "queued", "succeeded"]


def test_a_change_with_resources_replaces_the_tasks_and_one_with_a_dict_is_merged_in():
    task = skyfare.Task(run="train", resources=skyfare.Resources(accelerators="A100:8", disk_size=300))
    changes = [{"resources": skyfare.Resources(accelerators="A100:8")}, {"resources": {"use_spot": True}}, {}]
    skyfare.sweep(task, changes, experiment="study")
    stored = [run.task.resources.to_document() for run in Run.objects.order_by("pk")]
    assert stored == [task.overridden(**change).resources.to_document() for change in changes]
    assert ["disk_size" in each for each in stored] == [False, True, True]
