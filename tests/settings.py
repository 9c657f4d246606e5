"""The server's settings, with a home of their own, for tests that run in pytest's process."""

import atexit
import os
import shutil
import tempfile

os.environ["SKYFARE_HOME"] = tempfile.mkdtemp(prefix="skyfare-tests-")
atexit.register(shutil.rmtree, os.environ["SKYFARE_HOME"], ignore_errors=True)
for name in [*(name for name in os.environ if name.startswith("SKYFARE_")), "DATABASE_URL", "REDIS_URL"]:
    if name != "SKYFARE_HOME" and not name.startswith("SKYFARE_TEST_"):
        os.environ.pop(name, None)

from config.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
