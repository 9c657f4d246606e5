"""Puts an account together from flags, ~/.ssh/config and SkyPilot's node pools. Only the CLI does this."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from skyfare.clouds.reading import Gathered, Unusable
from skyfare.clouds.ssh import node_pools, ssh_config
from skyfare.clouds.ssh.addresses import DIRECT, named_host, partial
from skyfare.clouds.ssh.keys import MAKE_ONE, private_key
from skyfare.text import decode

POOLS = "~/.sky/ssh_node_pools.yaml"
USUAL_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")


def gather(flags: Mapping[str, Any], text: str | None, name: str) -> Gathered:
    try:
        return _gather(dict(flags), text, name)
    except Unusable as error:
        raise Unusable(f"{str(error).rstrip('.')}.") from None


def resolve(written: str, jump: str | None) -> tuple[str, str, list[ssh_config.Stop]]:
    """A host as the `hosts` setting has it, its jump hosts, and each stop of the way. An alias stays as its name."""
    name, _, target = written.rpartition("=")
    stops = ssh_config.route(written if name.startswith("-") else target, jump)
    login, alias = stops[-1].login, partial(target).address
    name = name or (alias if alias.lower() != login.address.lower() else "")
    entry = f"{name}={login}" if name else str(login)
    named_host(entry)
    return entry, ",".join(str(stop.login) for stop in stops[:-1]), stops


def _gather(flags: dict[str, Any], text: str | None, name: str) -> Gathered:
    pools_text = None
    if text is not None and "hosts:" in text and "PRIVATE KEY" not in text:
        pools_text, text = text, None
    if text is not None and "key_file" in flags:
        raise Unusable("Give the key once: with --key, --file or --paste")
    notes, entries = [], [node_pools.Entry(each) for given in flags.get("hosts", ()) for each in given.split(",")]
    if not (entries or pools_text or "pools_file" in flags):
        if not Path(POOLS).expanduser().exists():
            raise Unusable(f"Name each machine with --host USER@HOST. There is no {POOLS} to read them from")
        flags["pools_file"] = POOLS
        notes.append(f"Using {POOLS}.")
    if pools_text or "pools_file" in flags:
        pool = node_pools.read(pools_text or _read(flags["pools_file"]), name)
        name, entries, notes = pool.name, pool.entries + entries, notes + pool.notes
    given = _key_in(flags["key_file"]) if "key_file" in flags else text
    hosts, ways, files = [], {}, dict[str, Path | None]()
    for each in entries:
        entry, way, stops = resolve(each.written, flags.get("jump"))
        hosts.append(entry)
        ways[named_host(entry)[0]] = way
        files |= {str(stop.login): stop.key for stop in stops[:-1]}
        files[str(stops[-1].login)] = (
            None if given is not None else Path(each.key_file) if each.key_file else stops[-1].key
        )
    usual = max(ways.values(), key=list(ways.values()).count)
    jumps = {host: way or DIRECT for host, way in ways.items() if way != usual}
    credentials = _credentials(given, files, notes, [str(named_host(each)[1]) for each in hosts])
    return Gathered(credentials, {"hosts": hosts, "jump": usual or None, "jumps": jumps or None}, name, notes)


def _credentials(
    given: str | None, files: Mapping[str, Path | None], notes: list[str], hosts: Sequence[str]
) -> dict[str, Any]:
    """`files` has each login's own key, if it has one."""
    used = list(dict.fromkeys(filter(None, files.values())))
    if given is None:
        fallback = next((Path(each) for each in USUAL_KEYS if Path(each).expanduser().exists()), None)
        named = next(filter(None, map(files.get, hosts)), None)
        # A jump host with no key of its own is tried with the hosts'.
        if not (main := named if all(map(files.get, hosts)) else fallback):
            raise Unusable(f"Name the private key with --key. {MAKE_ONE}")
        used, given = list(dict.fromkeys([main, *used])), _key_in(main)
    if used:
        notes.append(f"Using the key in {', '.join(map(str, used))}. The server stores it, encrypted.")
    keys = {login: _key_in(file) for login, file in files.items() if file}
    return {"key": given, "others": [{"login": login, "key": key} for login, key in keys.items() if key != given]}


def _key_in(file: str | Path) -> str:
    text = _read(file)
    try:
        return private_key(text)
    except Unusable as error:
        raise Unusable(f"{file}: {error}") from None


def _read(file: str | Path) -> str:
    if "PRIVATE KEY" in str(file):
        raise Unusable("Give the name of the key's file, and not the key itself")
    try:
        return decode(Path(file).expanduser().read_bytes())
    except (OSError, RuntimeError, ValueError) as error:
        raise Unusable(f"Cannot read {file}: {getattr(error, 'strerror', '') or error}") from None
