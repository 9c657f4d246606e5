"""Commands for the server's own host. They read SKYFARE_HOME and DATABASE_URL as the server does."""

import json
import os
import subprocess
from argparse import ArgumentParser, Namespace
from typing import Any

from skyfare import local_server
from skyfare.cli import output
from skyfare.errors import BY_HTTP_STATUS, SkyfareError

CONTENTS = "{runs:,} runs, {checkpoints:,} checkpoints, {bills:,} bills and {files:,} stored files"


def _operate(action: str, argument: str) -> dict[str, Any]:
    command, environment = local_server.python("operations", action, argument)
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SkyfareError(f"The {action} failed with status {done.returncode}.")
    answer = json.loads(done.stdout)
    if "error" in answer:
        raise BY_HTTP_STATUS.get(answer["status"], SkyfareError)(**answer["error"])
    return answer


def backup(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=os.path.abspath)
    parser.set_defaults(act=_backup)


def _backup(asked: Namespace) -> None:
    saved = _operate("backup", asked.file)
    output.show(saved, f"Saved {CONTENTS.format(**saved)} to {asked.file}. It holds secrets: guard it as the server.")


def restore(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=os.path.abspath)
    parser.set_defaults(act=_restore)


def _restore(asked: Namespace) -> None:
    restored = _operate("restore", asked.file)
    output.show(restored, f"Restored {CONTENTS.format(**restored)}, as of {restored['made_at']}. Start the server.")


def rotate_key(parser: ArgumentParser) -> None:
    parser.add_argument("--forget-old", action="store_true", help="make no new key, and drop the earlier ones")
    parser.set_defaults(act=_rotate_key)


def _rotate_key(asked: Namespace) -> None:
    done = _operate("rotate", "forget" if asked.forget_old else "new")
    output.show(done, f"{done['resealed']} secrets are under the newest key. Earlier keys kept: {done['keys'] - 1}.")
