import fcntl
import functools
import gc
import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from django.db import connection
from hypothesis import settings

import tests.guard.sitecustomize  # noqa: F401
from bench.kit.services import POSTGRES_FOLDERS
from tests.databases import DEFAULT_PAIR, ON_POSTGRES, PAIRS, is_in_this_pass
from tests.host import HOST
from tests.needs import ROOT, program
from tests.servers import Server
from tests.services import new_postgres, new_redis

# scripts/setup installs no bytecode. With none cached, each of the tests' many processes would compile Django again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

gc.set_threshold(50_000)  # with the SDKs loaded, full collections are slow

HOST.start()

LONGEST = "tests/machines/test_deployment.py"
_last_used = {}  # the shared servers that are running

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not is_in_this_pass(item)])
    # Left for last, the longest test would keep one core busy while the other had nothing to do.
    items[:] = sorted(filter(is_in_this_pass, items), key=lambda item: not item.nodeid.startswith(LONGEST))


def pytest_runtest_setup(item):
    """An idle server polls, and each worker has two. A minute of that costs as much as starting one again."""
    for shared, used in list(_last_used.items()):
        if "_shared_servers" not in item.fixturenames and time.monotonic() > used + 30:
            shared.json("server", "stop")
            del _last_used[shared]


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request, tmp_path_factory, django_db_modify_db_settings_parallel_suffix):
    """The database of this process starts as a copy too, so Django finds nothing left to migrate.

    SQLite's is a file. In memory, a live server's threads would share the test's connection, and could deadlock on it.
    """
    settings = connection.settings_dict
    if ON_POSTGRES:
        settings["PORT"] = request.getfixturevalue("postgres").port
        settings["TEST"]["TEMPLATE"] = request.getfixturevalue("_migrated_database")
    else:
        settings["TEST"]["NAME"] = shutil.copy(request.getfixturevalue("_migrated_file"), tmp_path_factory.mktemp("db"))
        settings["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"


@pytest.fixture(scope="session")
def django_db_keepdb():
    return not ON_POSTGRES  # or Django would delete that copy


@pytest.fixture
def host():
    """The server's own host, which has no identity in any cloud until the test gives it one."""
    HOST.reset()
    yield HOST
    HOST.reset()


@pytest.fixture(scope="session")
def postgres():
    service = new_postgres()
    yield service
    service.close()


@pytest.fixture(scope="session")
def redis_server():
    service = new_redis()
    yield service
    service.close()


def _migrate(home, **environment):
    env = Server(home, **environment).env
    subprocess.run([sys.executable, ROOT / "manage.py", "migrate", "-v0"], env=env, check=True)


def _cached(request, name, make):
    """A file that workers and later runs share, until a migration or a dependency changes. `make` gives its path."""
    sources = [ROOT / "requirements.txt", *sorted(ROOT.glob("*/migrations/*.py"))]
    digest = hashlib.sha256(b"".join(each.read_bytes() for each in sources)).hexdigest()
    file = request.config.cache.mkdir(f"migrated-{digest[:16]}") / name
    with file.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not file.exists():
            Path(shutil.copy(make(), file.with_suffix(".part"))).rename(file)
    return file


@pytest.fixture(scope="session")
def _migrated_file(request, tmp_path_factory):
    def make():
        _migrate(home := tmp_path_factory.mktemp("migrated"))
        return home / "skyfare.sqlite3"

    return _cached(request, "skyfare.sqlite3", make)


@pytest.fixture(scope="session")
def _migrated_database(request, postgres, tmp_path_factory):
    def make():
        _migrate(home := tmp_path_factory.mktemp("migrated"), DATABASE_URL=(url := postgres.new_database()))
        subprocess.run([program("pg_dump", *POSTGRES_FOLDERS), "-Fc", "-f", home / "dump", url], check=True)
        return home / "dump"

    dump, url = _cached(request, "postgres.dump", make), postgres.new_database()
    subprocess.run([program("pg_restore", *POSTGRES_FOLDERS), "-d", url, dump], check=True)
    return url.rpartition("/")[2]


def _copy_schema(request, server):
    if "DATABASE_URL" not in server.env and not (server.home / "skyfare.sqlite3").exists():
        shutil.copy(request.getfixturevalue("_migrated_file"), server.home)


def _new_server(request, home, pair, migrated=True, **environment):
    """Its database is a copy, which saves the seconds that migrating takes. The packaging tests start from nothing."""
    if pair == "postgres-redis":
        template = request.getfixturevalue("_migrated_database") if migrated else "template1"
        environment["DATABASE_URL"] = request.getfixturevalue("postgres").new_database(template)
        environment["REDIS_URL"] = request.getfixturevalue("redis_server").new_database()
    server = Server(home, **environment)
    server.before_start = lambda: _copy_schema(request, server)
    request.addfinalizer(server.close)
    return server


@pytest.fixture(scope="module")
def module_server(request, tmp_path_factory):
    """Makes servers, not yet started, that last for one file's tests."""
    return lambda **environment: _new_server(request, tmp_path_factory.mktemp("home"), DEFAULT_PAIR, **environment)


@pytest.fixture
def new_server(request, tmp_path_factory):
    """Makes servers, not yet started, for a test that kills them or changes their settings or accounts.

    With `migrated=False`, its PostgreSQL database starts empty.
    """

    def make(pair=DEFAULT_PAIR, **environment):
        return _new_server(request, tmp_path_factory.mktemp("home"), pair, **environment)

    return make


@pytest.fixture(scope="session")
def _shared_servers(request, tmp_path_factory):
    made = functools.cache(lambda pair: _new_server(request, tmp_path_factory.mktemp("home"), pair))

    def get(pair):
        if (shared := made(pair)) not in _last_used:
            shared.start()
        _last_used[shared] = time.monotonic()
        shared.market()
        return shared

    return get


@pytest.fixture
def server(_shared_servers):
    """A running server on this pass's database, shared between tests, with the market of three clouds."""
    shared = _shared_servers(DEFAULT_PAIR)
    yield shared
    shared.tidy()


@pytest.fixture(params=PAIRS)
def any_server(request, _shared_servers):
    """The same, once on SQLite with files and once on PostgreSQL with Redis."""
    shared = _shared_servers(request.param)
    yield shared
    shared.tidy()
