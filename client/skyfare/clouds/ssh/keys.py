"""Tells a usable private key from the things that are given in its place. No message quotes it."""

import base64
import binascii
import re

from skyfare.clouds.reading import Unusable

BLOCK = re.compile(r"-----BEGIN ((?:[A-Z]+ )?PRIVATE KEY)-----(.*?)-----END \1-----", re.DOTALL)
PUBLIC = re.compile(r"^\s*(ssh-|ecdsa-|sk-)\S+ AAAA|BEGIN (\w+ )?PUBLIC KEY", re.MULTILINE)
OPENSSH = b"openssh-key-v1\0"
MAKE_ONE = (
    "Make one for Skyfare with `ssh-keygen -t ed25519 -N '' -f skyfare_key`, and install it with "
    "`ssh-copy-id -i skyfare_key USER@HOST`."
)


def private_key(text: object) -> str:
    """The key with its lines as they should be, whatever an editor or a paste did to them."""
    if not isinstance(text, str) or not text.strip():
        raise Unusable("Give the private key that signs in to the hosts.")
    if not (found := BLOCK.search(text)):
        if "PuTTY-User-Key-File" in text:
            raise Unusable("That key is PuTTY's. Export it as an OpenSSH key in PuTTYgen, and give that.")
        if PUBLIC.search(text):
            raise Unusable("That is a public key. Give the private one, which is the file without .pub.")
        if "PRIVATE KEY" in text:
            raise Unusable("That key is cut off. Give all of it, from its BEGIN line to its END line.")
        raise Unusable("That is not a private key. One begins with a line like -----BEGIN OPENSSH PRIVATE KEY-----.")
    kind, body = found[1], "".join(found[2].split())
    locked = Unusable(f"That key has a passphrase, and the server must sign in when nobody is there. {MAKE_ONE}")
    if "ENCRYPTED" in kind or "Proc-Type:4,ENCRYPTED" in body:
        raise locked
    try:
        content = base64.b64decode(body, validate=True)
    except (binascii.Error, ValueError):
        raise Unusable("That key is damaged. Copy it again.") from None
    if content.startswith(OPENSSH) and not content.startswith(OPENSSH + b"\0\0\0\4none"):
        raise locked
    if content.startswith(OPENSSH) and b"sk-" in content[:64]:
        raise Unusable(f"That key needs its security key to be plugged in. {MAKE_ONE}")
    return "\n".join([f"-----BEGIN {kind}-----", *re.findall(".{1,64}", body), f"-----END {kind}-----\n"])
