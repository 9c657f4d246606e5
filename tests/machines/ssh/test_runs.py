"""Runs on two lab servers, from a server with no public URL, so all goes through tunnels and a jump host."""

import shutil
import urllib.request
from decimal import Decimal

import pytest

from tests.machines.lab import HOME
from tests.machines.machine import BUILT
from tests.services import eventually

A100 = {"infra": "ssh/lab", "accelerators": "A100:1"}
WAIT = "echo waiting; until [ -e /tmp/go-$SKYFARE_RUN ]; do sleep 0.2; done"
COUNT = """cd $SKYFARE_CHECKPOINT_DIR; echo "attempt $SKYFARE_ATTEMPT on $(hostname -I)found $(cat saved 2>&1 || true)"
trap 'echo work >saved; exit' TERM
[ $SKYFARE_ATTEMPT = 2 ] || { echo waiting; sleep 600 & wait; }"""
# As for a member of the docker group, the engine runs as root, and apart from the job's processes.
DOCKER = """#!/bin/bash
echo "$*" >>/srv/docker-calls
[ "$1" != pull ] || { echo "no such host" >&2; exit 1; }
[ "$1" != run ] || set -- run --ulimit={nofile,nproc}=1024 "${@:2}"
exec /usr/bin/sudo systemd-run --quiet --wait --pipe --collect -p KillMode=process \\
  --setenv=WORDS="$(printf '%q ' "${@/#--gpus=*/--env=GPUS=asked}")" bash -c 'eval "podman --log-level=error $$WORDS"'
"""
SNAPSHOT = f"find {HOME} /etc /usr/local /opt /data /tmp -xdev -type f -printf '%p %s %T@\\n' 2>/dev/null | sort"


@pytest.fixture(scope="module")
def connected(booted_lab, module_server, tmp_path_factory):
    """As a user would: the hosts, the jump host and the key all come from ~/.ssh/config."""
    home = tmp_path_factory.mktemp("user")
    (home / ".ssh").mkdir()
    (home / ".ssh/lab_key").write_bytes(booted_lab.key.replace("\n", "\r\n").encode())
    (home / ".ssh/config").write_text(
        f"Host front\n HostName 127.0.0.1\n Port {booted_lab.port}\nHost back\n HostName 10.1.0.2\n ProxyJump front\n"
        "Host *\n User alice\n IdentityFile ~/.ssh/lab_key\n"
    )
    server = module_server(HOME=str(home), SKYFARE_PUBLIC_URL="").start()
    flags = ["--name", "lab", "--host", "front", "--host", "back", "--rate", "8", "--set", "lost_after_seconds=2"]
    done = server.cli("clouds", "connect", "ssh", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "host back: A100:4, T4:1, NVIDIA GeForce GTX 1080:1, " in done.stdout and "gpu_names" in done.stdout
    return server


@pytest.fixture
def server(connected, lab):
    look_again(connected)
    yield connected
    print(hosts(connected))
    for run in connected.get("runs/")["results"][:3]:
        print(run["name"], *connected.history(run["name"]), connected.log(run["name"]), sep="\n")
    connected.tidy()


def submit(server, run, resources=A100, **task):
    return server.post("runs/", {"task": {"run": run, "resources": resources, **task}})["name"]


def hosts(server):
    return {each["name"]: each for each in server.get("hosts/")["hosts"]}


def look_again(server):
    """Sooner than the next poll would. Any change to a host asks for one."""
    before = server.sql("SELECT polled_at FROM providers_cloudaccount WHERE name = 'lab'")
    server.post("hosts/undrain/", {"host": "front"})
    eventually(lambda: server.sql("SELECT polled_at FROM providers_cloudaccount WHERE name = 'lab'") != before)


def host_of(server, run):
    [name] = [name for name, each in hosts(server).items() if run in each["runs"]]
    return name


def test_jobs_share_a_host_and_leave_it_as_they_found_it(server, lab, tmp_path):
    lab.use("front-1", *(f"back-{index}" for index in range(4)))
    lab.front.run("systemd-run --uid=alice --unit=her-own sleep 600; mkdir -p /srv/hers; touch /srv/hers/thesis")
    lab.front.run("chown -R alice /srv/hers")
    before = lab.front.run(SNAPSHOT)
    (tmp_path / "note").write_text("mounted\n")
    setup = """sudo touch /etc/changed
/usr/bin/python3 -c 'import glob, zipfile; zipfile.ZipFile(glob.glob("/srv/packages/wheels/pip-*")[0]).extractall()'
mv pip "$(python -c 'import site; print(site.getsitepackages()[0])')"; pip install -q pathspec; rm -r pip-*
echo 'export MINE=1' >>~/.bashrc; mktemp; ln -s /srv/hers ~/link; mkdir -p ~/cache/locked
chmod 0 ~/cache/locked ~/cache
(env -i setsid sleep 7777 >/dev/null 2>&1 &)"""
    report = 'echo "gpus=$CUDA_VISIBLE_DEVICES port=$MASTER_PORT"'
    run = f"{report}; cat ~/data/note; python -c 'import pathspec; print(\"imported\")'; echo kept >result; {WAIT}"
    task = server.task_file(resources=A100, setup=setup, run=run, file_mounts={"~/data/note": str(tmp_path / "note")})
    first = server.json("launch", "-d", task)["name"]
    server.until_log(first, "mounted\nimported\nwaiting")
    second = submit(server, f"{report}; {WAIT}", A100 | {"accelerators": "A100:2"})
    server.until_log(second, "waiting")

    seen = [server.log(name).partition("gpus=")[2].split()[:2] for name in (first, second)]
    assert [gpus for gpus, _ in seen] == ["0", "2,3"] and seen[0][1] != seen[1][1]
    assert "sudo is not run on a machine that others share" in server.log(first)
    assert [(gpu["use"], gpu["run"]) for gpu in hosts(server)["front"]["gpus"]] == [
        ("job", first), ("other", None), ("job", second), ("job", second),
    ]  # fmt: skip
    assert "PRIVATE KEY" not in (commands := lab.front.run("ps -eo args")) and "node_" not in commands
    assert "sleep 7777" in commands

    third = submit(server, report)
    server.until_state(third, "waiting")
    lab.front.run(f"touch /tmp/go-{first}")
    assert Decimal(server.until_ended(first)["attempts"][0]["price_per_hour"]) == 2  # a quarter of the host
    assert "sleep 7777" not in lab.front.run("ps -eo args")
    server.until_ended(third)
    assert "gpus=0 " in server.log(third) and server.run(second)["state"] == "running"
    server.post(f"runs/{second}/cancel/")
    server.until_ended(second, "cancelled")
    server.json("download", first, tmp_path / "out")
    assert (tmp_path / "out/workdir/result").read_text() == "kept\n"
    assert not lab.leftovers()
    lab.front.run("rm /tmp/go-*; test -e /srv/hers/thesis; systemctl is-active her-own; systemctl stop her-own")
    assert lab.front.run(SNAPSHOT) == before and lab.front.minutes_to_power_off() is None


def test_what_would_reach_beyond_a_jobs_share_is_refused_with_the_fix(server, lab, tmp_path):
    task = server.task_file(resources=A100, run="true", file_mounts={"/data": str(tmp_path)})
    outside = server.json("launch", "-d", task)["name"]
    greedy = submit(server, "CUDA_VISIBLE_DEVICES=0,1 python train.py")
    assert "Use a path that begins with ~/" in server.until_ended(outside, "failed")["reason"]
    assert "sets CUDA_VISIBLE_DEVICES=0,1, but on this shared" in server.until_ended(greedy, "failed")["reason"]
    assert not lab.leftovers()


def test_the_nodes_of_a_job_meet_across_hosts(server, lab):
    meet = """import os, socket, time
first, port = os.environ["SKYFARE_NODE_IPS"].split()[0], int(os.environ["MASTER_PORT"])
if os.environ["SKYFARE_NODE_RANK"] == "0":
    print("met", socket.create_server(("", port)).accept()[1][0], "at", first)
else:
    while socket.socket().connect_ex((first, port)):
        time.sleep(0.1)
"""
    lab.use(*(f"{host}-{index}" for host in ("front", "back") for index in range(3)))
    look_again(server)
    server.until_ended(name := submit(server, f"python - <<'END'\n{meet}END", num_nodes=2))
    assert {*server.log(name).partition("met ")[2].split()[:3]} == {"10.1.0.1", "at", "10.1.0.2"}


def test_a_drained_hosts_job_saves_and_moves_and_a_removed_hosts_runs_on(server, lab):
    server.until_log(name := submit(server, COUNT), "waiting")
    host = host_of(server, name)
    assert f"These save and move: {name}." in server.cli("hosts", "drain", host).stdout
    run = server.until_ended(name)
    addresses = [line.split()[3] for line in server.log(name).splitlines() if line.startswith("attempt")]
    assert sorted(addresses) == ["10.1.0.1", "10.1.0.2"] and "found work" in server.log(name)
    assert run["attempts"][0]["end_reason"] == "reclaimed" and hosts(server)[host]["state"] == "drained"
    assert any(f"{host} is being drained" in line for line in server.history(name))
    assert server.post("hosts/undrain/", {"host": host})["state"] == "ready"

    server.until_log(name := submit(server, WAIT, A100 | {"accelerators": "T4"}), "waiting")
    assert server.post("hosts/remove/", {"host": "10.1.0.2"})["runs"] == [name]
    assert hosts(server)["back"]["state"] == "removed"
    lab.back.run(f"touch /tmp/go-{name}")
    assert len(server.until_ended(name)["attempts"]) == 1
    assert not lab.leftovers() and list(hosts(server)) == ["front"]
    assert server.json("hosts", "add", "lab", "back")["ok"] and hosts(server)["back"]["state"] == "ready"


def test_a_run_moves_on_from_a_host_that_vanishes_whose_job_is_ended_on_its_return(server, lab):
    lab.use(*(f"front-{index}" for index in range(4)))
    server.until_log(name := submit(server, COUNT), "waiting")
    lab.use()
    lab.back.run("systemctl stop ssh; pkill -KILL -u alice -x sshd")
    try:
        run = server.until_ended(name)
        assert [each["end_reason"] for each in run["attempts"]] == ["lost", "succeeded"]
        assert "cannot be reached" in hosts(server)["back"]["problem"] and lab.back.works("pgrep -fx 'sleep 600'")
    finally:
        lab.back.run("systemctl start ssh")
    look_again(server)
    eventually(lambda: hosts(server)["back"]["state"] == "ready")
    assert not lab.leftovers() and {gpu["use"] for gpu in hosts(server)["back"]["gpus"]} == {"free"}


def test_a_cluster_has_its_own_gpus_a_queue_and_a_shell(server, lab):
    lab.use("front-0", "front-1", "back-0", "back-1")
    task = server.task_file(resources=A100 | {"accelerators": "A100:2"}, run="echo mine >~/mark")
    assert (done := server.cli("launch", "-c", "dev", "-y", task)).returncode == 0, done.stdout + done.stderr
    assert "\ngpu 2\n" in server.cli("exec", "dev", "--gpus", "A100:1", "echo gpu $CUDA_VISIBLE_DEVICES").stdout
    done = server.cli("ssh", "dev", "cat mark; echo $CUDA_VISIBLE_DEVICES")
    assert done.stdout == "mine\n2,3\n", done.stderr
    assert server.json("stop", "dev", status=1)["error"]["code"] == "cannot_stop"
    server.json("down", "dev")
    assert not lab.leftovers()


def test_replicas_share_a_host_and_a_cap_ends_a_run(server, lab):
    lab.use(*(f"back-{index}" for index in range(4)))
    capped = submit(server, "sleep 600", limits={"max_duration": "5s"})
    run = "echo $CUDA_VISIBLE_DEVICES >gpu; python -m http.server $SKYFARE_PORT"
    task = server.task_file(resources=A100 | {"ports": 8000}, run=run, service={"readiness_probe": "/", "replicas": 2})
    endpoint = server.json("serve", "up", "-n", "web", "-y", task)["endpoint"]
    request = urllib.request.Request(f"{endpoint.rstrip('/')}/gpu", headers={"Authorization": f"Bearer {server.token}"})
    answers = set()

    def both_answer():
        with urllib.request.urlopen(request) as reply:
            answers.add(reply.read())
        return len(answers) == 2

    eventually(both_answer)
    server.json("serve", "down", "-y", "web")
    assert "max_duration" in server.until_ended(capped, "failed")["reason"]
    eventually(lambda: not lab.leftovers())


def test_a_container_gets_only_its_gpus_and_goes_with_what_its_root_wrote(server, lab):
    image = A100 | {"image_id": "docker:lab/train"}
    lab.use("front-0", *(f"back-{index}" for index in range(4)))
    lab.front.write("/usr/local/bin/docker", DOCKER, 0o755)
    lab.front.run("install -o alice /dev/null /srv/docker-calls")
    shutil.copy(BUILT / "image.tar", lab.front.path("/srv"))
    lab.front.run("podman import --quiet /srv/image.tar lab/train; rm /srv/image.tar")
    try:
        run = f'echo "$(id -nu) has $CUDA_VISIBLE_DEVICES"; mkdir -p $SKYFARE_SCRATCH_DIR/a/b; {WAIT}'
        server.until_log(name := submit(server, run, image), "root has 0\nwaiting", 200)
        created = lab.front.run("grep '^run' /srv/docker-calls")
        assert '--gpus="device=1"' in created and "SYS_ADMIN" not in created and "node_" not in created
        server.post(f"runs/{name}/cancel/")
        server.until_ended(name, "cancelled")

        server.until_ended(submit(server, "docker run -d lab/train sleep 7777"))
        assert (
            not lab.leftovers()
            and not lab.front.run("podman ps -aq")
            and not lab.front.works("pgrep -f 'sleep 77[7]7'")
        )
    finally:
        lab.front.path("/usr/local/bin/docker").unlink()
