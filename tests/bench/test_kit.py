"""Every tool once, at a tiny size. Results are checked, and speed is not."""

import json
import signal
import subprocess
import sys
from collections import Counter

import pytest
import yaml

from bench import profile
from bench.kit import samples, services, usage
from bench.mixed import config
from skyfare.errors import BadInput
from tests.needs import ROOT, program
from tests.services import eventually


def counts(report):
    assert [each["first_error"] for each in report["kinds"] if each["errors"]] == []
    assert all(each["min"] <= each["p50"] <= each["p95"] <= each["p99"] <= each["max"] for each in report["kinds"])
    return {each["kind"]: each["count"] for each in report["kinds"]}


def is_clean(server):
    runs = server.get("runs/", limit=500)["results"]
    return all(run["ended_at"] for run in runs) and not server.nodes()


def in_background(server, *words):
    command = [sys.executable, "-m", "skyfare", "--json", "bench", *map(str, words)]
    return subprocess.Popen(command, env=server.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_percentiles_are_taken_over_all_samples():
    taken = [samples.Sample("a", seconds, "broke" * (seconds == 7)) for seconds in range(100, 0, -1)]
    assert samples.summary(taken) == [
        {"kind": "a", "count": 100, "errors": 1, "first_error": "broke", "total": 5050, "avg": 50.5}
        | {"min": 1, "max": 100, "p50": 50, "p95": 95, "p99": 99}
    ]


def test_profile_stops_on_ctrl_c_and_writes_its_figures_a_plot_and_constants(server, tmp_path, request):
    request.addfinalizer(lambda: (server.home / "pools.json").unlink(missing_ok=True))
    with in_background(server, "profile", "--out", tmp_path, "--calibrate") as running:
        assert b"Sampling" in running.stderr.readline()
        running.send_signal(signal.SIGINT)
        report = json.loads(running.stdout.read())
    assert report["pools"].keys() == server.pids().keys()
    assert report["memory_mb"]["baseline"] == pytest.approx(sum(p["baseline"] for p in report["pools"].values()), abs=1)
    assert json.loads((tmp_path / "profile.json").read_text())["samples"]["web"][0] > 0
    assert "Memory (PSS, MB)" in (tmp_path / "profile.html").read_text()
    assert json.loads((server.home / "pools.json").read_text())["web_mb"] > report["pools"]["web"]["peak"]


def test_a_workers_constant_is_its_pools_growth_for_each_new_thread():
    readings = [
        usage.Reading(0, {}, Counter(long=size * 10**6), Counter(long=threads), Counter(long=1))
        for size, threads in ((40, 2), (120, 12))
    ]
    assert profile.constants(readings) == {"base_mb": 50, "long_worker_mb": 10}  # with a quarter to spare


def test_load_sends_every_kind_and_cleans_up(server):
    report = server.json("bench", "load", "-n", 1, "-r", "all", "--apis", "all")
    apis = [f"api:{kind}" for kind in ("status", "cli_status", "tail_logs", "validate", "api_status")]
    assert counts(report) == dict.fromkeys(["launch", "status", "logs", "jobs", "serve", *apis], 1)
    assert report["server"]["memory_mb"]["peak"] > 0
    assert is_clean(server)


def test_load_counts_failures_and_spends_nothing_unasked(server):
    refused = server.json("bench", "load", "-r", "launch", "--clouds", "aws", status=2)
    assert refused["error"]["code"] == "unconfirmed"
    report = server.json("bench", "load", "-n", 2, "-r", "jobs", "--run-async", "--clouds", "lambda", "--yes")
    assert report["kinds"][0]["errors"] == 2  # this server has no such account, and no such offer


def test_distributed_load_merges_its_clients_samples(server):
    assert counts(server.json("bench", "load", "-t", 2, "-n", 3, "--apis", "status")) == {"api:status": 6}
    assert is_clean(server)


def test_ctrl_c_removes_the_clients(server):
    with in_background(server, "load", "-t", 1, "-n", 1) as running:
        eventually(server.nodes)
        running.send_signal(signal.SIGINT)
        assert running.wait() == 130
    assert is_clean(server)


def test_mixed_runs_every_generator(server, tmp_path):
    program("sshd", "/usr/sbin")
    generators = [
        {"type": "shell"},
        {"type": "qps", "rate": 2.5},
        {"type": "long_conn", "kind": "ssh_idle", "connections": 1},
        {"type": "long_conn", "kind": "logs_follow", "connections": 3},
        {"type": "ssh_bench", "echoes": 2},
    ]
    plan = {"workers": 2, "duration": 2, "clusters": 1, "log_every": 0.3, "generators": generators}
    (tmp_path / "mixed.yaml").write_text(yaml.safe_dump(plan))
    found = counts(server.json("bench", "mixed", tmp_path / "mixed.yaml"))
    expected = {"qps:status": 5, "ssh_idle:held": 1, "logs_follow:held": 3, "shell:down": 1, "shell:jobs_logs": 1}
    assert expected.items() <= found.items()
    assert found["ssh_bench:echo"] == 2 * found["ssh_bench:open"]
    assert is_clean(server)


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("generators: [{type: qps, rate: 1}]", "duration"),
        ("{duration: 1, generators: [{type: qps, rate: 0}]}", "generators.0.rate"),
        ("{duration: 1, generators: [{type: qps, rat: 1}]}", "generators.0.rat"),
        ("{duration: 1, generators: [{type: qbs}]}", "generators.0.type"),
        ("{duration: 1, generators: [{type: ssh_bench}]}", "clusters"),
    ],
)
def test_a_bad_config_names_its_field(tmp_path, text, field):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(BadInput) as refusal:
        config.load(tmp_path / "bad.yaml")
    assert refusal.value.field == field


def test_the_example_configs_load():
    assert len([config.load(path) for path in (ROOT / "examples/bench").glob("*.yaml")]) == 3


def test_a_reclaimed_part_of_the_fleet_comes_back_once_from_its_checkpoints(new_server):
    program("redis-server")
    program("initdb", *services.POSTGRES_FOLDERS)
    flags = ["--nodes", 7, "--nodes-per-run", 2, "--reclaim", 4, "--seconds", 2, "--cpu-percent", 80]
    report = new_server().json("bench", "fleet", *flags)
    expected = {"runs": 4, "reclaimed": 4, "recovered": 4, "restored": 4, "launches": 2}
    assert (expected | {"wrongly_lost": 0, "doubled": 0, "errors": {}}).items() <= report.items()
    assert report["log_lines"] >= 7
    assert counts(report).keys() == {"idle", "fleet", "reclaim"}


def test_scale_grows_the_data_tenfold(new_server):
    report = new_server().json("bench", "scale", "--size", 4, "--rounds", 5)
    small, large = next(each for each in report["requests"] if each["request"] == "runs/NAME/logs/")["answer_bytes"]
    assert large == 10 * small > 0
    assert len(report["memory_mb"]) == 5


def test_compare_measures_skyfare_alone_when_no_peer_is_named(new_server, tmp_path):
    side = new_server().json("bench", "compare", "-n", 3, "--rounds", 1, "--settle", 1)["sides"]["skyfare"]
    assert "stopped" not in side
    assert (side["errors"], json.loads(side["returned"])["results"]) == (0, [])
    assert side["launch_peak_mb"] > side["idle_mb"] > 0
    assert "has no sky" in new_server().json("bench", "compare", "--skypilot", tmp_path, status=2)["error"]["message"]


def test_chaos_plays_the_history_that_a_seed_names(new_server):
    report = new_server().json("bench", "chaos", "--seed", 7)
    assert (report["histories"], report["failures"]) == (1, [])
