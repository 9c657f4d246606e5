"""Each way of installing Skyfare, outside the checkout and beside a user's own config.py and jobs.py."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import urllib.request
import venv
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.needs import ROOT
from tests.servers import Server


def pip(python, *words):
    command = [sys.executable, "-m", "pip", "--python", python, *words, "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run(command, check=True)


def environment(folder):
    """A new environment that borrows our dependencies, but not our own Skyfare, so that nothing is downloaded."""
    venv.create(folder)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python"


def build(source, folder):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=source, check=True)
    return next(folder.glob("*.whl"))


class Installed(Server):
    def __init__(self, home, program, project):
        super().__init__(home, PYTHONPATH=f"{project}:{ROOT / 'tests/guard'}")
        self.program, self.project = program, project

    def cli(self, *words, **_):
        return subprocess.run([self.program, *words], cwd=self.project, env=self.env, capture_output=True, text=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_skyfare_runs_the_example_through_a_reclaim(source, tmp_path, request):
    python = environment(tmp_path / "env")
    if source == "wheel":
        wheel = build(ROOT, tmp_path)
        assert {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name} == {
            "skyfare",
            "skyfare_server",
        }
    pip(python, "install", "--ignore-installed", str(wheel) if source == "wheel" else f"git+file://{ROOT}")
    project = tmp_path / "project"
    shutil.copytree(ROOT / "examples/quickstart", project / "examples/quickstart")
    for name in ("config.py", "jobs.py"):
        (project / name).write_text("raise SystemExit('a user file was imported')")
    server = Installed(tmp_path / "home", python.with_name("skyfare"), project)
    request.addfinalizer(server.close)

    server.start()
    name = server.json("launch", "--cloud", "cheapest", "examples/quickstart/task.yaml", "--detach")["name"]
    server.until_log(name, "step 10 ")
    server.json("sandbox", "reclaim", name)
    assert len({each["provider"] for each in server.json("wait", name)["attempts"]}) == 2
    assert name in server.transport.send("GET", "/runs/").body.decode()
    for path in ("skyfare.css", "admin/css/base.css"):
        assert urllib.request.urlopen(f"{server.url}/static/{path}").status == 200


def test_the_client_installs_alone_and_needs_no_django(server, tmp_path):
    wheel = zipfile.ZipFile(build(ROOT / "client", tmp_path))
    metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA"))).decode()
    assert "django" not in "".join(line for line in metadata.lower().splitlines() if line.startswith("requires-dist"))
    python = environment(tmp_path / "env")
    pip(python, "install", "--ignore-installed", wheel.filename)
    (tmp_path / "django.py").write_text("raise SystemExit('Django was imported')")
    client = Installed(tmp_path / "home", python.with_name("skyfare"), tmp_path)
    client.env.update(SKYFARE_URL=server.url, SKYFARE_TOKEN=server.token)
    assert json.loads(client.cli("launch", "--json", "--gpus", "A100:8", "echo hi").stdout)["state"] == "succeeded"
    assert "Only Skyfare's client is installed" in client.cli("server", "start").stderr


def test_the_pinned_requirements_agree_with_pyproject():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for file, asked in (("requirements.txt", []), ("requirements-dev.txt", project["optional-dependencies"]["dev"])):
        pins = [Requirement(line) for line in (ROOT / file).read_text().splitlines() if not line.startswith("#")]
        versions = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
        for requirement in map(Requirement, [*project["dependencies"], *asked]):
            assert versions[canonicalize_name(requirement.name)] in requirement.specifier, "run scripts/lock"
