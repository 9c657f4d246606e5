"""A provider is its folders and one line in the registry, and no other code knows its name."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request
from decimal import Decimal

from providers.descriptors import clouds
from providers.sandbox import processes
from skyfare.clouds import PROVIDERS, REGISTRY
from tests.needs import ROOT
from tests.services import free_port
from tests.standins.cloud import nvidia_smi

SOURCE = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
MAY_NAME_A_CLOUD = {
    "client/skyfare/clouds/__init__.py": "the registry",
    "billing/bills/formats/": "a bill's layout is a file format, and can be imported with no account",
    "templates/web/bills/upload.html": "it lists those formats",
    "bench/": "their made-up markets and recorded traces are those of particular clouds",
    "api/examples.py": "examples for the sandbox, which mirrors particular clouds",
    "operations/demo/": "made-up history for the sandbox, which mirrors particular clouds",
    "client/skyfare/agent/network.py": "a cloud's SDK, on any machine, reads a variable of its own for certificates",
    "notifications/webhooks.py": "it blocks an address that is special wherever the server itself is hosted",
}
WORDS = {word.lower() for cloud in REGISTRY for word in (cloud.name, cloud.folder)} | {"amazon", "google"}
WORDS -= {"ssh"}  # it is also the protocol, by which every provider's machines are reached


def code_of(path):
    """Its names and text. Comments and docstrings may give a cloud as an example."""
    if path.suffix != ".py":
        return path.read_text()
    nodes = list(ast.walk(ast.parse(path.read_text())))
    prose = {node.value for node in nodes if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)}
    values = (value for node in nodes if node not in prose for _, value in ast.iter_fields(node))
    return " ".join(value for value in values if isinstance(value, str))


def clouds_named_in(path):
    text = re.sub(r"\blambda( \w+(, \w+)*)?: ", "", code_of(path))  # Python's own keyword, in a message's example
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)
    return sorted(WORDS.intersection(map(str.lower, words)))


def test_only_a_providers_own_folders_name_it():
    own = [f"{root}/{each.folder}/" for root in ("providers", "client/skyfare/clouds") for each in PROVIDERS.values()]
    paths = [path for folder in SOURCE["only-include"] for path in (ROOT / folder).rglob("*")]
    named = {
        str(path.relative_to(ROOT)): found
        for path in paths
        if path.suffix in (".py", ".sh", ".html", ".css", ".js")
        and "migrations" not in path.parts
        and (found := clouds_named_in(path))
    }
    assert {path: found for path, found in named.items() if not path.startswith((*own, *MAY_NAME_A_CLOUD))} == {}
    assert [each for each in MAY_NAME_A_CLOUD if not any(path.startswith(each) for path in named)] == []


def test_descriptors_load_no_sdk():
    code = "import sys; from providers.descriptors import clouds; print(len(clouds()), *sys.modules)"
    count, *modules = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert int(count) == len(clouds())
    assert not {"boto3", "botocore", "azure", "google.auth", "google.cloud", "obstore", "requests"} & set(modules)


def checkout_with_toy(folder):
    """The source, with the steps of CONTRIBUTING.md done for a provider named `toy`."""
    for name in SOURCE["only-include"]:
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "manage.py", folder)
    shutil.copytree(ROOT / "tests/providers/toy/server", folder / "providers/toy")
    shutil.copytree(ROOT / "tests/providers/toy/client", folder / "client/skyfare/clouds/toy")
    registry = folder / "client/skyfare/clouds/__init__.py"
    registry.write_text(registry.read_text().replace("REGISTRY = (", 'REGISTRY = (Cloud("toy", "Toybox", "toy"),'))
    return folder


def test_a_new_provider_with_a_free_borrowed_machine_runs_a_job(new_server, tmp_path, request):
    source, machines, port = checkout_with_toy(tmp_path / "source"), tmp_path / "machines", free_port()
    machines.mkdir()
    request.addfinalizer(lambda: [processes.destroy(each) for each in machines.glob("*/")])
    paths = f"{source}/client:{ROOT}/tests/guard"
    (tmp_path / "nvidia-smi").write_text(nvidia_smi(1))
    (tmp_path / "nvidia-smi").chmod(0o755)
    variables = {"PYTHONPATH": paths, "PATH": f"{tmp_path}:{os.environ['PATH']}", "TOY_WORD": "please"}
    server = new_server(SKYFARE_PUBLIC_URL=f"http://127.0.0.1:{port}", **variables)
    manage = [sys.executable, "manage.py", "makemigrations", "--check"]
    subprocess.run(manage, cwd=source, env=server.env, check=True)
    server.start("--port", port)

    assert "--project does not apply to Toybox" in server.cli("clouds", "connect", "toy", "--project", "p").stderr
    refusal = server.json("clouds", "connect", "toy", "--set", "subnets={}", status=2)["error"]["message"]
    assert "no setting subnets" in refusal and "folder" in refusal
    assert server.json("clouds", "connect", "toy", "--set", f"folder={machines}")["ok"]
    task = server.task_file(resources={"cloud": "toy", "accelerators": "T4"}, run="echo hello from $((6 * 7))")
    launched = server.cli("launch", "-y", task)
    assert launched.returncode == 0, launched.stdout + launched.stderr
    assert "Dispatching job to Toybox lab" in launched.stdout and "hello from 42" in launched.stdout

    run = server.until_ended(server.get("runs/")["results"][0]["name"])
    assert (run["simulated"], Decimal(run["cost"]["accrued"])) == (False, 0)
    assert [each.name for each in machines.iterdir()] == ["last-boot.sh"]
    assert not re.search("systemctl|DEAD_MAN", (machines / "last-boot.sh").read_text())
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    browser.open(server.post("sign-in-links/")["url"]).close()
    for page in ("clouds/", "clouds/connect/toy/", "prices/?gpu=T4", f"runs/{run['name']}/"):
        with browser.open(f"{server.url}/{page}") as reply:
            assert b"Toybox" in reply.read(), page
