"""Run by the stubs of `tools.py`, with the job's variables: finds the real program, or else installs it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from skyfare.agent import system

SYSTEM_PYTHON = "/usr/bin/python3"
MINIFORGE = "https://github.com/conda-forge/miniforge/releases/latest/download/Miniforge3-Linux-{}.sh"
OUR_CONDA = "~/miniconda3"  # where task files that were written for SkyPilot look
CONDAS = ("/opt/conda", OUR_CONDA, "~/miniforge3", "~/anaconda3")
DOWNLOAD_TRIES = 3
WHEELS = Path("/usr/share/python-wheels")
PLAIN_PIP = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_REQUIRE_HASHES": "0"}  # a task may set these for its own packages


def main() -> None:
    """Prints what the stub is to run. All else goes to stderr, since the program's output may be read."""
    folder, name, *arguments = sys.argv[1:]
    tools = Tools(Path(folder))
    try:
        if name == "pip-module":
            tools.add_pip(SYSTEM_PYTHON)
        elif name == "venv-module":
            tools.add_venv(SYSTEM_PYTHON)
        elif name == "conda-base":
            print(_run(tools.program("conda"), "info", "--base").splitlines()[-1])
        else:
            program = tools.pip(name) if name.startswith("pip") else [tools.program(name)]
            words = [*program, *arguments, *(tools.uv_options(arguments) if name == "uv" else [])]
            sys.stdout.buffer.write(os.fsencode(shlex.join(words)))
    except (system.Failed, OSError) as failure:
        sys.exit(f"skyfare: {name.partition('-')[0]} is not on this image and could not be installed: {failure}.")


def is_system_python(path: str | None) -> bool:
    return path is not None and os.path.realpath(os.path.dirname(path)) == os.path.dirname(SYSTEM_PYTHON)


class Tools:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = [each for each in os.get_exec_path() if Path(each).parent != folder]
        self._half_conda = folder / "conda-unfinished"
        self._shares_host = (folder / "python/pyvenv.cfg").exists()  # which `sharing.provide` makes

    def program(self, name: str) -> str:
        if name in ("conda", "mamba"):
            self._ensure("conda", lambda: self._find("conda"), self._install_conda)
        elif name in ("uv", "uvx"):
            self._ensure("uv", lambda: self._find(name), self._install_uv)
        else:
            self._ensure(name, lambda: self._find(name), lambda: self._install(name, "ca-certificates"))
        if not (found := self._find(name)):
            raise system.Failed(f"there is still no {name}")
        return found

    def pip(self, name: str = "pip") -> list[str]:
        if found := self._find(name):
            return [found]
        self.add_pip(python := self._find("python3") or SYSTEM_PYTHON)
        return [python, "-m", "pip"]

    def add_venv(self, python: str) -> None:
        """Debian and Ubuntu pack it apart from Python, with the wheels of pip."""
        self._ensure("python3-venv", lambda: _has(python, "ensurepip"), lambda: self._install("python3-venv"))

    def add_pip(self, python: str) -> None:
        self._ensure("pip", lambda: _has(python, "pip"), lambda: self._install_pip(python))

    def uv_options(self, arguments: list[str]) -> list[str]:
        """`uv pip install --system` may not write to the system's Python, so it goes where pip would."""
        flags = {each.partition("=")[0] for each in arguments}
        wanted = "--system" in flags or os.environ.get("UV_SYSTEM_PYTHON", "").lower() in ("1", "true")
        installs = "pip" in flags and flags & {"install", "sync", "uninstall"}
        if not (wanted and installs) or flags & {"--prefix", "--target", "--python", "-p", "--"}:
            return []
        if not (os.getuid() or self._shares_host):
            return []
        users = ["--prefix", os.path.expanduser("~/.local")]
        outside_venvs = [each for each in self.path if not Path(each).parent.joinpath("pyvenv.cfg").exists()]
        if not is_system_python(shutil.which("python3", path=":".join(outside_venvs))):
            return users if self._shares_host else []
        return ["--python", SYSTEM_PYTHON, *users]

    def _install(self, *packages: str) -> None:
        """A shared host's account may well be root."""
        if self._shares_host:
            raise system.Failed(f"others share this machine, so ask its owner to install {packages[0]}")
        system.install(*packages)

    def _find(self, name: str) -> str | None:
        folders = [*self.path, str(self.folder / "uv/bin")]
        if name in ("conda", "mamba"):
            whole = [each for each in CONDAS if each != OUR_CONDA or not self._half_conda.exists()]
            if self._shares_host:  # `conda install` would change the host's
                whole = [each for each in whole if each.startswith("~") or not os.access(each, os.W_OK)]
            folders += [os.path.expanduser(f"{each}/bin") for each in whole]
        return shutil.which(name, path=":".join(folders))

    def _ensure(self, name: str, is_there: Callable[[], object], install: Callable[[], None]) -> None:
        if not is_there():
            with self._alone(name):
                if not is_there():
                    print(f"skyfare: Installing {name}, which this image lacks.", file=sys.stderr, flush=True)
                    install()

    @contextlib.contextmanager
    def _alone(self, name: str) -> Iterator[None]:
        with open(self.folder / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _install_pip(self, python: str) -> None:
        self.add_venv(python)
        wheels = [str(path) for name in ("pip", "setuptools") for path in sorted(WHEELS.glob(f"{name}-*.whl"))[-1:]]
        if not is_system_python(python):
            _run(python, "-m", "ensurepip", "--default-pip")
        elif wheels:  # Debian's ensurepip refuses to run outside a virtual environment
            options = ["--quiet", "--user", "--no-index", "--ignore-installed", "--no-compile"]
            _run(python, f"{wheels[0]}/pip", "install", *options, *wheels, **PLAIN_PIP)
        else:
            _run(python, "-m", "ensurepip", "--default-pip", "--user")

    def _install_uv(self) -> None:
        settings = {**PLAIN_PIP, "PIP_USER": "0"}
        if index := os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL"):
            settings["PIP_INDEX_URL"] = os.environ.get("PIP_INDEX_URL", index)
        shutil.rmtree(draft := self.folder / "uv.draft", ignore_errors=True)
        _run(*self.pip(), "install", "--quiet", "--only-binary=:all:", "--target", str(draft), "uv", **settings)
        draft.rename(self.folder / "uv")

    def _install_conda(self) -> None:
        import http.client  # only here, since every call of a stub would pay for them
        import urllib.request

        url = os.environ.get("SKYFARE_CONDA_INSTALLER") or MINIFORGE.format(os.uname().machine)
        installer = self.folder / "conda-installer.sh"
        for tries_left in reversed(range(DOWNLOAD_TRIES)):
            try:
                with urllib.request.urlopen(url, timeout=60) as reply:
                    installer.write_bytes(reply.read())
                break
            except (OSError, ValueError, http.client.HTTPException) as error:
                if not tries_left:
                    advice = "Set SKYFARE_CONDA_INSTALLER to the URL of a copy that nodes can reach"
                    raise system.Failed(f"its installer could not be fetched ({error}). {advice}") from None
        self._half_conda.touch()
        _run("bash", str(installer), "-b", "-u", "-p", os.path.expanduser(OUR_CONDA), PYTHONPATH="")
        self._half_conda.unlink()
        installer.unlink()


def _has(python: str, module: str) -> bool:
    return subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode == 0


def _run(*command: str, **variables: str) -> str:
    done = subprocess.run(command, env={**os.environ, **variables}, stdout=subprocess.PIPE, text=True, errors="replace")
    if done.returncode:
        raise system.Failed(f"`{Path(command[0]).name}` failed with status {done.returncode}")
    return done.stdout
