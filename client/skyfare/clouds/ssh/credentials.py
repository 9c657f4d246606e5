from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from skyfare.clouds.reading import Flag, Gathered, Kind, Unusable
from skyfare.clouds.ssh.addresses import login_of
from skyfare.clouds.ssh.keys import private_key

OWNED = True
PASTE = "a private key with no passphrase, which signs in to the hosts"
FLAGS = {
    "--host": Flag("hosts", "USER@HOST[:PORT], or a name from ~/.ssh/config; may be repeated", many=True, setting=True),
    "--key": Flag("key_file", "the file of the private key; by default the one that ssh would use", local=True),
    "--jump": Flag("jump", "the jump host: USER@HOST[:PORT], or a name from ~/.ssh/config", setting=True),
    "--pools": Flag("pools_file", "SkyPilot's node pools; if no host is named, ~/.sky/ssh_node_pools.yaml", local=True),
    "--rate": Flag("rate", "the internal rate, in USD for an hour of a whole machine", setting=True),
}


def sources(environ: Mapping[str, str], home: Path) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """None: a key is chosen by its hosts, in `gather`."""
    return iter(())


def from_text(text: str) -> dict[str, Any]:
    return {"key": text}


def check(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`others` are the keys of particular hosts."""
    if unknown := sorted(name for name in fields.keys() - {"key", "others", "expires_at"} if fields[name]):
        raise Unusable(f"The credentials are `key` and `others`, and have no {unknown[0]}. Hosts go in the settings.")
    checked: dict[str, Any] = {"key": private_key(fields.get("key"))}
    try:
        given = fields.get("others") or ()
        others = [{"login": str(login_of(each["login"])), "key": private_key(each["key"])} for each in given]
    except (TypeError, KeyError, AttributeError):
        raise Unusable("`others` is a list, and each entry has a `login` and a `key`.") from None
    return checked | ({"others": others} if others else {})


def kind(fields: Mapping[str, Any]) -> Kind:
    return Kind("SSH keys" if fields.get("others") else "SSH key")


def gather(flags: Mapping[str, Any], text: str | None, name: str) -> Gathered:
    from skyfare.clouds.ssh import gathering  # only here, since every command reads the flags

    return gathering.gather(flags, text, name)
