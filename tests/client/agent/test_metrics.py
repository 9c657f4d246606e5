"""From a job's output and `log_metrics` to what a report carries."""

import base64
import json
import math
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from skyfare import metrics, points
from skyfare.agent.command import RUNNING, Command
from skyfare.agent.link import Link
from skyfare.agent.machine import Machine
from skyfare.agent.metrics import sources
from skyfare.agent.metrics.collector import Collector
from skyfare.agent.metrics.matching import Matcher, number_in
from skyfare.agent.metrics.terminal import plain, tracker_links
from skyfare.agent.output import Output
from skyfare.errors import BadInput
from skyfare.spec import Task
from tests.needs import small_disk

LOSS = {"loss": r"loss[=:] ?(\S+)"}


def matched(output, patterns=LOSS):
    """It is fed a byte at a time, so that every line and colour code is split between reads."""
    matcher, data = Matcher(patterns, pytest.fail), f"{output}\n".encode()
    found = [each for at in range(len(data)) for each in matcher.feed(data[at : at + 1], 0)]
    return [(step, values) for _, step, _, values in found if values]


def sent(collector):
    collector.close(30, whole_log=True)
    with collector.sending() as batch:
        tracks = batch["series"].items()
    return {name: [point[::2] for point in points.unpack(base64.b64decode(each["points"]))] for name, each in tracks}


@pytest.fixture
def collect(monkeypatch, tmp_path):
    def collect(patterns=None, folder=tmp_path, mask=str):
        monkeypatch.setenv(metrics.VARIABLE, str(folder / "metrics"))
        return Collector(folder / "metrics", patterns or {}, mask, str(tmp_path / "checkpoint"))

    for name, value in {"_file": None, "_opened_at": 0, "_warned": set(), "hooks_step": lambda: None}.items():
        monkeypatch.setattr(metrics, name, value)
    yield collect
    if metrics._file is not None:
        os.close(metrics._file)


def test_a_number_is_read_out_of_what_surrounds_it():
    cases = {"1e-3": 0.001, "-.5": -0.5, "0.3,": 0.3, "0.3.": 0.3, "2.": 2, "0.25]": 0.25, "0.5,acc=0.9": 0.5}
    cases |= {"tensor(0.3,": 0.3, "np.float32(0.5)": 0.5, "tensor([1.2000e-05])": 1.2e-5, "'0.7',": 0.7, "12ms": 12}
    cases |= {"93%": 93, "1,234.5": 1234.5, "1.5k": 1500, "inf": math.inf, "-Infinity,": -math.inf, "1e999": math.inf}
    cases |= dict.fromkeys(["info", "None", "$LOSS", "", "-", "nano"])
    assert {text: number_in(text) for text in cases} == cases and math.isnan(number_in("NaN,"))


def test_progress_bars_give_a_point_for_each_new_value():
    tqdm = "".join(f"\r {n}0%|█ | {n}/10 [00:01<00:09, 9.1it/s, loss={loss}]" for n, loss in enumerate([9, 9, 8, 8, 7]))
    assert matched(tqdm) == [(None, {"loss": each}) for each in (9, 8, 7)]
    bar = "\x1b[1m{}/2\x1b[0m \x1b[32m━━\x1b[0m \x1b[1m0s\x1b[0m 2ms/step - loss: {}"
    keras = bar.format(1, 0.9) + "\b" * 40 + "\r" + bar.format(2, "0.8 - val_loss: 0.7")
    assert matched(keras) == [(None, {"loss": 0.9}), (None, {"loss": 0.8})]


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("step 12, loss=1", 12),
        ("Epoch [1/3], Step [1,200/9,000], loss: 1", 1200),
        ("{'global_step': 7} loss=1", 7),
        ("iter 40: loss=1, time 12ms", 40),
        ("loss=1 (0.5 s/step 3 left) step_time=3 per step 4 step: 0.25", None),
    ],
)
def test_the_step_is_the_one_that_the_line_names(line, step):
    assert matched(line) == [(step, {"loss": 1})]


def test_a_step_pattern_holds_for_the_lines_that_follow():
    output = "Epoch 3\nstep 1 loss=2\nEpoch 4\nloss=1"
    assert matched(output, {**LOSS, "step": r"Epoch (\d+)"}) == [(3, {"loss": 2}), (4, {"loss": 1})]


def test_a_longer_name_keeps_its_own_number_and_ranks_count_once():
    both = {**LOSS, "val": r"val_loss=(\S+)"}
    assert matched("val_loss=1 loss=2\nval_loss=3", both) == [(None, {"val": 1, "loss": 2}), (None, {"val": 3})]
    assert matched("train_loss=1") == matched("[rank0]: loss=1\n[rank1]: loss=1\r\n") == [(None, {"loss": 1})]


def test_a_count_that_begins_again_goes_on_and_a_rank_that_lags_does_not(collect):
    collector = collect(LOSS)
    collector.feed(
        b"".join(b"step %d loss=%d\n" % pair for pair in [(10, 1), (20, 2), (19, 3), (10, 4)]) + b"step 20 loss=5"
    )
    assert sent(collector) == {"loss": [(10, 1), (20, 2), (20, 3), (30, 4), (40, 5)]}


def test_a_catastrophic_pattern_is_dropped_and_the_others_go_on(collect):
    collector = collect({"slow": r"((?:a+)+)$", **LOSS})
    collector.feed(b"".join(b"loss=%d %s!\n" % (n, b"a" * 60) for n in range(1000)))
    assert len(sent(collector)["loss"]) == 1000
    assert [text[:32] for text in collector.remarks()] == ["The pattern for slow is too slow"]


@pytest.mark.parametrize(
    ("line", "links"),
    [
        (
            "wandb: 🚀 View run at \x1b[34m\x1b[4mhttps://wandb.ai/a/b/runs/x1\x1b[0m",
            {"https://wandb.ai/a/b/runs/x1": "W&B"},
        ),
        ("wandb: View run fit at: https://ml.lab/a/b/runs/x1?apiKey=k.", {"https://ml.lab/a/b/runs/x1": "W&B"}),
        (
            f"at: http://ml:5000/#/experiments/0/runs/{'a' * 32}.",
            {f"http://ml:5000/#/experiments/0/runs/{'a' * 32}": "MLflow"},
        ),
        (f"COMET INFO: https://www.comet.com/a/b/{'c' * 32}", {f"https://www.comet.com/a/b/{'c' * 32}": "Comet"}),
        ("https://wandb.ai/a/b https://github.com/a/b/actions/runs/1 javascript://wandb.ai/a/b/runs/x", {}),
        (f"http://me:password@ml/#/experiments/0/runs/{'a' * 32}", {}),
    ],
)
def test_a_trackers_address_is_found(line, links):
    assert tracker_links(plain(line.encode())) == links


def test_log_metrics_takes_any_scalar_and_never_raises(collect, capsys):
    import numpy

    collector = collect()
    metrics.log_metrics(
        {"a": numpy.float32(0.5), "b": {"c": numpy.array([2])}, "d\te": True, "f": [1, 2]}, numpy.int64(3)
    )
    metrics.log_metrics({"a": -math.inf}, step="soon")
    metrics.log_metrics(0.3)
    assert sent(collector) == {"a": [(3, 0.5), (3, -math.inf)], "b/c": [(3, 2)], "d e": [(3, 1)]}
    said = capsys.readouterr().err
    assert "left out f" in said and "ignored a step" in said and "recorded nothing" in said


def test_forked_workers_log_too_and_of_several_ranks_the_lowest_counts(collect):
    collector = collect()
    script = """import os, skyfare
skyfare.log_metrics({'loss': int(os.environ['RANK']), os.environ['RANK']: 1})
if not os.fork():
    os.closerange(3, 100)
    skyfare.log_metrics({'worker': 1}, step=4)
    os._exit(0)
os.wait()"""
    for rank in "102":
        subprocess.run([sys.executable, "-c", script], env={**os.environ, "RANK": rank}, check=True)
    assert sent(collector) == {"loss": [(1, 0)], "worker": [(4, 1)], **{rank: [(1, 1)] for rank in "012"}}


def test_outside_skyfare_log_metrics_does_nothing(collect, capsys):
    metrics.log_metrics({"loss": "high"})
    assert capsys.readouterr() == ("", "") and metrics._file is None


def test_no_part_of_a_secret_reaches_a_name_or_a_link(collect, tmp_path):
    secret = "s3cr3t" * 10
    output = Output(tmp_path / "spool", 0, "", [secret])
    collector = collect(mask=output.masked)
    output.listener = collector.feed
    metrics.log_metrics({f"a/{secret}": 1, f"{'b' * 20}{secret}{'c' * 90}": 2})
    os.write(output.pipe, f"https://wandb.ai/{secret}/b/runs/x https://wandb.ai/a/b/runs/y?key={secret}\n".encode())
    output.close()
    output.discard()
    collector.close(30, whole_log=True)
    with collector.sending() as batch:
        assert list(batch["series"]) == ["a/***", f"{'b' * 20}***{'c' * 6}…{'c' * 70}"]
        assert batch["links"] == {"https://wandb.ai/a/b/runs/y": "W&B"}


def test_a_log_in_the_checkpoint_does_not_date_it(collect, tmp_path):
    (tmp_path / "checkpoint").mkdir()
    for name, at in {"model.pt": 100, "train.log": 200}.items():
        (tmp_path / "checkpoint" / name).touch()
        os.utime(tmp_path / "checkpoint" / name, (at, at))
    collector = collect()
    metrics.log_metrics({"loss": 1})
    collector.close(30, whole_log=True)
    with collector.sending() as batch:
        assert batch["saved_at"] == 100


def test_while_the_server_is_away_points_wait_and_a_save_on_notice_does_not(collect, monkeypatch, tmp_path):
    received = []

    class Reports(BaseHTTPRequestHandler):
        def do_POST(self):
            series = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["metrics"]["series"]
            received.extend(point[::2] for point in points.unpack(base64.b64decode(series["loss"]["points"])))
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}")

    monkeypatch.setattr("skyfare.agent.metrics.collector.BEFORE_SAVE_SECONDS", 3600)
    with HTTPServer(("127.0.0.1", 0), Reports, bind_and_activate=False) as server:
        server.server_bind()  # and it refuses connections until it listens
        machine = Machine(tmp_path / "node", "sandbox", Link(f"http://127.0.0.1:{server.server_port}", "token"))
        command = Command(machine, 1, None)
        command._metrics = collector = collect()
        metrics.log_metrics({"loss": 3}, 1)
        collector.before_save(lambda: collector.urgent)  # the notice comes once the save has begun to wait
        first = threading.Thread(target=command._report, args=({"stage": RUNNING},), daemon=True)
        first.start()
        collector.before_save(lambda: collector._sequence > 0)  # and now while the report is under way
        metrics.log_metrics({"loss": 2}, 2)
        collector.close(30, whole_log=True)
        server.server_activate()
        server.handle_request()
        first.join()
        threading.Thread(target=server.handle_request, daemon=True).start()
        command._report({"stage": RUNNING})
    assert received == [(1, 3), (2, 2)]


def test_points_wait_out_a_full_disk(collect, tmp_path):
    with small_disk(tmp_path, 1) as disk:
        collector = collect(folder=disk)
        (disk / "filler").write_bytes(bytes(2**20 - 4096))
        for step in range(500):
            metrics.log_metrics({"loss": step / 7}, step)
        assert metrics._unwritten
        (disk / "filler").unlink()
        metrics.log_metrics({"loss": 500 / 7}, 500)
        assert sent(collector) == {"loss": [(step, step / 7) for step in range(501)]}


def test_a_flood_fits_one_report_with_its_extremes_and_the_file_is_replaced(collect, monkeypatch, tmp_path):
    monkeypatch.setattr(sources, "REPLACE_BYTES", 1000)
    monkeypatch.setattr(sources, "REPLACE_SECONDS", 0)
    monkeypatch.setattr(metrics, "REOPEN_SECONDS", 0)
    collector, first = collect(), (tmp_path / "metrics").stat().st_ino
    for step in range(30_000):
        metrics.log_metrics({"rising": step, "noise": -5 if step == 12_345 else math.sin(step)}, step)
        if step == 100:
            collector._read()
            assert (tmp_path / "metrics").stat().st_ino != first
    found = sent(collector)
    assert sum(map(len, found.values())) <= points.MOST_IN_A_REPORT
    assert (12_345, -5) in found["noise"] and found["rising"][0] == (0, 0)
    assert found["rising"][-9000:] == [(step, step) for step in range(21_000, 30_000)]


@pytest.mark.parametrize(
    ("pattern", "said"),
    [
        (r"loss=\S+", "no group"),
        ("loss=(", "not a regular expression"),
        ("a{99999999999}(b)", "not a regular expression"),
        (r"(loss)=(\S+)", "2 groups"),
        ("\bloss=(.*)", "single quotes"),
        (None, "Write a pattern"),
    ],
)
def test_a_bad_pattern_is_refused_by_name(pattern, said):
    with pytest.raises(BadInput, match=f"metrics.loss: .*{said}"):
        Task(metrics={"loss": pattern})


def test_parameters_are_the_envs_as_written_without_credentials():
    shown = {"LR": "1e-3", "DATA": "$HOME/x", "MAX_TOKENS": "9", "EOS_TOKEN": "</s>", "TOKENIZER": "t5"}
    hidden = dict.fromkeys(["HF_TOKEN", "WANDB_API_KEY", "AWS_SECRET_ACCESS_KEY", "SKYPILOT_DOCKER_PASSWORD"], "x")
    assert Task(envs=shown | hidden, secrets={"SEED": "1"}).expanded().parameters == shown
