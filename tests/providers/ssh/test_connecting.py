"""From a user's flags and files to an account, and what a server makes of an account that it is sent."""

import asyncssh
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from providers.ssh import SshSettings
from skyfare.clouds import credentials
from skyfare.clouds.reading import Unusable
from skyfare.clouds.ssh.credentials import gather
from skyfare.errors import BadInput
from tests import needs

KEYS = {name: asyncssh.generate_private_key("ssh-ed25519") for name in ("id_ed25519", "lab", "gate")}
TEXT = KEYS["lab"].export_private_key().decode()
CONFIG = """Host gate
  HostName gate.example
  User door
  Port 2200
  IdentityFile ~/.ssh/gate
Host gpu?
  HostName %h.internal
  ProxyJump gate
Host old
  ProxyCommand ssh -W %h:%p gate
Host teleported
  ProxyCommand tsh proxy ssh %h
Host loop
  ProxyJump loop2
Host loop2
  ProxyJump loop
Host gpu? old
  IdentityFile ~/.ssh/lab
Host *
  User alice
"""
POOLS = """my.cluster:
  user: bob
  identity_file: ~/.ssh/lab
  password: hunter2
  hosts:
    - 10.0.0.1
    - gpu1
    - ip: 10.0.0.3
      user: carol
      identity_file: ~/.ssh/gate
my-box:
  hosts: [box]
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    needs.program("ssh")
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text(CONFIG)
    for name, key in KEYS.items():
        key.write_private_key(tmp_path / ".ssh" / name)
    return tmp_path


def keys_of(given):
    def name(text):
        return next(name for name, key in KEYS.items() if key == asyncssh.import_private_key(text))

    stored = credentials.accept("ssh", given)
    return name(stored["key"]), {each["login"]: name(each["key"]) for each in stored.get("others", ())}


def locked(form):
    key = ec.generate_private_key(ec.SECP256R1())
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.BestAvailableEncryption(b"x")).decode()


def test_hosts_are_reached_as_ssh_would_reach_them():
    found = gather({"hosts": ["gpu1", "bob@gpu2:2222", "old", "[::1]"]}, None, "")
    assert found.settings == {
        "hosts": ["gpu1=alice@gpu1.internal", "gpu2=bob@gpu2.internal:2222", "alice@old", "alice@[::1]"],
        "jump": "door@gate.example:2200",
        "jumps": {"::1": "none"},
    }
    main, others = keys_of(found.credentials)
    assert (main, others["door@gate.example:2200"], others["alice@old"]) == ("id_ed25519", "gate", "lab")
    assert SshSettings.checked(found.settings) == found.settings

    found = gather({"hosts": ["gpu1", "teleported"], "key_file": "~/.ssh/id_ed25519", "jump": "none"}, None, "")
    assert found.settings["jump"] is None and keys_of(found.credentials) == ("id_ed25519", {})


def test_a_node_pool_gives_its_name_users_and_keys_and_never_its_password(home):
    (home / ".sky").mkdir()
    (home / ".sky/ssh_node_pools.yaml").write_text(POOLS)
    found = gather({}, None, "my-cluster")
    assert found.settings["hosts"] == ["bob@10.0.0.1", "gpu1=bob@gpu1.internal", "carol@10.0.0.3"]
    assert keys_of(found.credentials) == ("lab", {"door@gate.example:2200": "gate", "carol@10.0.0.3": "gate"})
    assert "hunter2" not in str(found) and "password is neither used nor sent" in " ".join(found.notes)
    assert gather({}, POOLS[POOLS.index("my-box") :], "").name == "my-box"


@pytest.mark.parametrize(
    ("flags", "text", "said"),
    [
        ({}, None, "Name each machine with --host"),
        ({"hosts": ["teleported"]}, None, "ProxyCommand"),
        ({"hosts": ["loop"]}, None, "lead in a circle"),
        ({"hosts": ["-oProxyCommand=touch"]}, None, "Write a host like"),
        ({"hosts": ["a@b"], "key_file": "~/none"}, None, "Cannot read ~/none"),
        ({"hosts": ["a@b"], "key_file": TEXT}, None, "not the key itself"),
        ({}, POOLS, "has my.cluster, my-box"),
        ({}, "lab:\n  hosts: [a]\n  identity: x", "no field identity in the pool lab. Did you mean"),
        ({}, "lab:\n  hosts:\n  - {ip: a, port: 2}", "no field port in host 1"),
        ({}, "lab:\n  hosts:\n  - user: a", "its address"),
        ({}, "lab:\n  hosts: [a]\n  hosts: [b]", "hosts twice"),
        ({}, "lab:\n  hosts:", "has no hosts"),
        ({}, "lab:\n  hosts: [a\n  password: hunter2", "not valid YAML at line"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_a_mistake_is_named(flags, text, said):
    with pytest.raises(Unusable, match=said) as refusal:
        gather(flags, text, "")
    assert "hunter2" not in str(refusal.value) and TEXT.split("\n")[2] not in str(refusal.value)


def test_a_key_is_read_however_it_was_pasted():
    for text in (TEXT.replace("\n", "\r\n"), TEXT.replace("\n", " "), f"\ufeff$ cat key\n{TEXT.strip()}"):
        assert keys_of(text) == ("lab", {})


def test_what_is_not_a_usable_key_is_told_apart():
    ciphered = "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAACmFlczI1Ni1jdHIA\n-----END OPENSSH PRIVATE KEY-----"  # noqa: E501
    for text, said in {
        KEYS["lab"].export_public_key().decode(): "That is a public key",
        ciphered: "has a passphrase",
        locked(serialization.PrivateFormat.PKCS8): "has a passphrase",
        locked(serialization.PrivateFormat.TraditionalOpenSSL): "has a passphrase",
        TEXT[:150]: "cut off",
        "PuTTY-User-Key-File-3: ssh-ed25519": "PuTTY",
        "/etc/ssh/ssh_host_ed25519_key": "not a private key",
    }.items():
        with pytest.raises(Unusable, match=said):
            credentials.accept("ssh", text)


@pytest.mark.parametrize(
    "given",
    [
        {"hosts": ["-oProxyCommand=id@host"]},
        {"hosts": ["alice@-oProxyCommand"]},
        {"hosts": ["alice@host;id"]},
        {"hosts": ["alice@host\n-x"]},
        {"hosts": ["alice@host:70000"]},
        {"hosts": ["host"]},
        {"hosts": ["alice@host", "other=bob@host"]},
        {"hosts": []},
        {"jump": "alice@$(id)"},
        {"jumps": {"nobody": "none"}},
        {"python": "python3'; id; '"},
        {"folder": "relative"},
        {"rate": "-1"},
        {"rate": "nan"},
        {"gpu_names": {"odd": "Z9"}},
        {"regions": ["lab"]},
    ],
    ids=str,
)
def test_the_server_refuses_settings_that_are_not_what_they_should_be(given):
    with pytest.raises(BadInput, match=f"^settings.{next(iter(given))}: "):
        SshSettings.checked({"hosts": ["alice@host"]} | given)
