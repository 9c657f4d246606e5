"""Each way of installing Skyfare, outside the checkout and beside a user's own config.py and jobs.py."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import urllib.request
import venv
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.needs import ROOT
from tests.servers import HELD, Server

CLOUD_PARTS = ("provider", "buckets", "bills")


def pip_install(python, source, *flags):
    """Our own environment lends pip and the build backend, so that nothing is downloaded."""
    command = [sys.executable, "-m", "pip", "--python", python, "install", source, "--quiet", "--ignore-installed"]
    lent = {**os.environ, "PYTHONPATH": sysconfig.get_path("purelib")}
    subprocess.run([*command, "--no-deps", "--no-build-isolation", *flags], env=lent, check=True)


def needed_by(requirements, extras=()):
    """Our installed distributions that these requirements lead to."""
    for each in map(Requirement, requirements):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield (found := metadata.distribution(each.name))
            yield from needed_by(found.requires or (), each.extras)


def environment(folder, source):
    """A new environment with links to what the project in `source` says that it needs, and to nothing else."""
    venv.create(folder)
    packages = next(folder.glob("lib/*/site-packages"))
    declared = tomllib.loads((source / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = {each.name: each for each in needed_by(declared)}.values()
    tops = {file.parts[0]: each.locate_file(file.parts[0]) for each in needed for file in each.files}
    for name in tops.keys() - {"..", "__pycache__"}:
        (packages / name).symlink_to(tops[name])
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


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build(ROOT, tmp_path_factory.mktemp("wheel"))


def test_git_installs_the_same_files_as_the_wheel(wheel, tmp_path):
    """It installs HEAD, so a new file has to be committed first."""
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name}
    assert {name.split("/")[0] for name in packed} == {"skyfare", "skyfare_server"}
    venv.create(tmp_path)
    pip_install(tmp_path / "bin/python", f"git+file://{ROOT}", "--no-compile")
    packages = next(tmp_path.glob("lib/*/site-packages"))
    installed = {str(each.relative_to(packages)) for each in packages.rglob("*") if each.is_file()}
    assert {name for name in installed if "dist-info" not in name} == packed
    assert (tmp_path / "bin/skyfare").exists()


def test_an_installed_skyfare_runs_the_example_through_a_reclaim(wheel, tmp_path, request):
    python = environment(tmp_path / "env", ROOT)
    pip_install(python, wheel)
    project = tmp_path / "project"
    shutil.copytree(ROOT / "examples/quickstart", project / "examples/quickstart")
    for name in ("config.py", "jobs.py"):
        (project / name).write_text("raise SystemExit('a user file was imported')")
    server = Installed(tmp_path / "home", python.with_name("skyfare"), project)
    request.addfinalizer(server.close)

    server.start()
    held = f"--env=PYTHONPATH={HELD}"
    name = server.json("launch", "--cloud", "cheapest", "examples/quickstart/task.yaml", "--detach", held)["name"]
    server.until_log(name, "step 10 ")
    server.json("sandbox", "reclaim", name)
    assert len({each["provider"] for each in server.json("wait", name)["attempts"]}) == 2
    assert name in server.transport.send("GET", "/runs/").body.decode()
    sdks = ", ".join(f"providers.{cloud}.{part}" for cloud in ("aws", "gcp", "azure") for part in CLOUD_PARTS)
    shell = [python, next(tmp_path.glob("env/lib/*/site-packages/skyfare_server/manage.py")), "shell", "-v0", "-c"]
    loaded_late = f"import {sdks}, billing.bills.importer, jobs.nodes.tunnels.link"
    subprocess.run([*shell, loaded_late], env=server.env, check=True)
    for path in ("skyfare.css", "admin/css/base.css"):
        assert urllib.request.urlopen(f"{server.url}/static/{path}").status == 200


def test_the_client_installs_alone_and_needs_no_django(server, tmp_path):
    python = environment(tmp_path / "env", ROOT / "client")
    pip_install(python, build(ROOT / "client", tmp_path))
    assert not list(tmp_path.glob("env/lib/*/site-packages/django"))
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
