"""Cost and Usage Reports and Data Exports in S3, found by their manifests."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from providers.aws import auth
from providers.aws.errors import DENIED, code_of, tolerating, translated
from providers.base import Connection
from providers.bills import Delivery, Files, location
from providers.errors import BadCredentials, BadRequest, Throttled

PERIOD = re.compile(r"/(?:(\d{4})(\d\d)\d\d-\d{8}|billing_period=(\d{4})-(\d\d))/$", re.I)


def deliveries(connection: Connection, since: date) -> list[Delivery]:
    bucket, prefix = location(connection).groups()
    s3, found = auth.client(connection, "s3", attempts=4), []
    with _reading(bucket):
        for folder in [*_folders(s3, bucket, f"{prefix}/"), *_folders(s3, bucket, f"{prefix}/metadata/")]:
            period = "-".join(filter(None, match.groups())) if (match := PERIOD.search(folder)) else ""
            key = f"{folder}{prefix.rpartition('/')[2]}-Manifest.json"
            if period >= f"{since:%Y-%m}" and (manifest := _manifest(s3, bucket, key)):
                version = hashlib.sha256(manifest).hexdigest()
                found.append(Delivery(period, version, partial(_download, s3, bucket, key, manifest)))
    return found


@contextmanager
def _reading(bucket: str) -> Iterator[None]:
    with translated():
        try:
            yield
        except ClientError as error:
            if code_of(error) in DENIED:
                raise BadCredentials(f"AWS refused. Allow s3:ListBucket and s3:GetObject on {bucket}.") from None
            raise


def _folders(s3: Any, bucket: str, prefix: str) -> list[str]:
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix, Delimiter="/")
    return [folder["Prefix"] for page in pages for folder in page.get("CommonPrefixes", [])]


def _manifest(s3: Any, bucket: str, key: str) -> bytes:
    with tolerating("NoSuchKey"):  # it is written after the last part
        return bytes(s3.get_object(Bucket=bucket, Key=key)["Body"].read())
    return b""


def _download(s3: Any, bucket: str, key: str, manifest: bytes, folder: Path) -> Files:
    try:
        listed = json.loads(manifest)
        parts = [part.removeprefix(f"s3://{bucket}/") for part in listed.get("reportKeys") or listed["dataFiles"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise BadRequest(f"s3://{bucket}/{key} is not the manifest of a billing export.") from None
    files = [(key, folder / "manifest")]
    files[0][1].write_bytes(manifest)
    with _reading(bucket):
        for number, part in enumerate(parts):
            path = folder / str(number)
            with tolerating("NoSuchKey"):  # the importer refuses a delivery that lacks a listed part, and names it
                body = s3.get_object(Bucket=bucket, Key=part)["Body"]
                with path.open("wb") as file:
                    file.writelines(body.iter_chunks(2**20))
                files.append((part, path))
        if _manifest(s3, bucket, key) != manifest:
            raise Throttled("AWS replaced the report while it was being read. The next fetch takes the new one.")
    return files
