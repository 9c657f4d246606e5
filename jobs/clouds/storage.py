"""Tries a store as nodes and `skyfare download` use it: through signed URLs, with no other credential."""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from accounts.tokens import local_url
from jobs.models import Run
from jobs.storage import results
from providers import stores
from providers.base import Finding
from providers.models import CloudAccount
from skyfare import trees
from skyfare.errors import SkyfareError

NAME = "checkpoints"
URL_SECONDS = 600


class NoWayIn(Exception):
    """The store is this server's disk, and the worker cannot reach the server's web process."""


def probe(account: CloudAccount, region: str | None, closed: set[str]) -> Iterator[Finding]:
    """In each bucket that the account has, and in those of this region and of its keys, which are made if new."""
    from providers.account_buckets import forget_buckets, regional_store  # obstore is loaded only in workers

    forget_buckets()
    if not account.descriptor.buckets:
        yield _round_trip(stores.default_store().name)
        return
    regions = {*account.buckets.values_list("region", flat=True), *filter(None, [region])}
    regions = {*regions, *account.settings.get("bucket_keys", ())} - closed
    if chosen := account.settings.get("regions"):
        regions &= set(chosen)
    if not regions:
        yield Finding.untried(NAME, "no open region has an offer, so no bucket was made")
    for each in sorted(regions):
        try:
            name = regional_store(account, each)
        except OSError as error:
            detail = f"{error} Until it can be, they go to the server's own store, and the cloud charges for that."
            yield Finding("checkpoint bucket", False, detail, optional=True, region=each)
            name, each = stores.default_store().name, ""
        yield _round_trip(name, each)


def download(run: Run, path: str, expected: bytes) -> Finding:
    """One file of a run's last checkpoint, by the links and the code that `skyfare download` uses."""
    try:
        checkpoint = results.links(run)["checkpoint"]
        with TemporaryDirectory() as folder:
            if checkpoint:
                store = stores.store_named(run.checkpoints.filter(folder="checkpoint").latest("number").store)
                fetch = trees.fetcher(checkpoint["urls"], lambda url: _send(store, "GET", url))
                trees.restore(Path(folder), checkpoint["files"], fetch, trees.DOWNLOADED)
            same = Path(folder, path).is_file() and Path(folder, path).read_bytes() == expected
    except NoWayIn as error:
        return Finding.untried("download", str(error))
    except (OSError, SkyfareError, trees.Damaged) as error:
        return Finding("download", False, str(error))
    return Finding("download", same, f"the checkpoint {'holds' if same else 'lacks'} what the job wrote")


def _round_trip(name: str, region: str = "") -> Finding:
    key, content = f"checkpoints/check/{secrets.token_hex(12)}", secrets.token_bytes(1024)
    where = "the server's disk" if name == stores.DISK else name.rpartition("@")[2]
    doing = "Opening"
    try:
        store = stores.store_named(name)
        try:
            doing = "Writing through a signed URL to"
            _send(store, "PUT", store.signed_url("PUT", key, URL_SECONDS), content)
            doing = "Reading through a signed URL from"
            if _send(store, "GET", store.signed_url("GET", key, URL_SECONDS)) != content:
                raise OSError("other bytes came back")
        except BaseException:
            _forget(store, key)
            raise
        doing = f"Removing {key} from"
        store.delete([key])
        if key in store.keys("checkpoints/check"):
            raise OSError("it is still listed")
    except NoWayIn as error:
        return Finding.untried(NAME, str(error))
    except (OSError, SkyfareError) as error:
        return Finding(NAME, False, f"{doing} {where} failed: {error}", region=region)
    return Finding(NAME, True, f"written and read through signed URLs, then removed from {where}", region=region)


def _forget(store: stores.Store, key: str) -> None:
    """A write whose reply was lost may have been made. The first failure is the one to report."""
    with suppress(OSError, SkyfareError):
        store.delete([key])


def _send(store: stores.Store, method: str, url: str, content: bytes | None = None) -> bytes:
    import requests  # 5 MB, which a server that has no cloud account never needs

    from providers.proxies import Route

    ours = url.startswith("/")
    if ours and not local_url():
        raise NoWayIn("this worker does not know the server's address")
    with Route.of(getattr(store, "connection", None)).session() as session:
        session.trust_env = not ours  # no proxy stands between the server and itself
        try:
            reply = session.request(
                method, local_url() + url if ours else url, data=content, headers=trees.PUT_HEADERS if content else {},
                timeout=30, allow_redirects=False, auth=lambda request: request,  # nor a login from ~/.netrc
            )  # fmt: skip
        except requests.RequestException as error:
            if ours:
                raise NoWayIn(f"this worker cannot reach the server ({type(error).__name__})") from None
            raise OSError(f"no answer ({type(error).__name__})") from None
    if reply.status_code >= 300:
        code = re.search(r"<Code>(\w+)</Code>", reply.text)  # the rest of a refusal repeats the signed request
        raise OSError(f"HTTP {reply.status_code}" + (f" {code[1]}" if code else ""))
    return reply.content
