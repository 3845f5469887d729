"""The checksum that goes with each body. A bucket with Object Lock refuses a body without one."""

import base64
import hashlib
import os
from typing import IO

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError

from s3mountfs.errors import ConfigError
from s3mountfs.model import MIB
from s3mountfs.store.connection import Connection
from s3mountfs.store.s3.router import is_directory_bucket

_SETTING = "request_checksum_calculation"
_VARIABLE = f"AWS_{_SETTING.upper()}"


def checksum_config(connection: Connection, bucket: str) -> Config | None:
    """The client's settings if botocore is to add its CRC, or None for Content-MD5.

    Many stores refuse the CRC, so it is used only if the user asks, and for directory buckets, which
    refuse the MD5. Google never gets it, as it would store the CRC's framing with the data.
    """
    if connection.scheme == "gs":
        return None
    try:
        profile = botocore.session.Session(profile=connection.profile).get_scoped_config()
    except BotoCoreError:  # Making the client reports this.
        profile = {}
    choice = (os.environ.get(_VARIABLE) or profile.get(_SETTING) or "when_required").lower()
    if choice not in ("when_required", "when_supported"):
        raise ConfigError(f"Set {_VARIABLE} to when_required or when_supported, not {choice!r}.")
    if choice == "when_supported" or is_directory_bucket(bucket):
        return Config(request_checksum_calculation="when_supported")
    return None


def content_md5(body: IO[bytes]) -> str:
    digest, start = hashlib.md5(usedforsecurity=False), body.tell()
    while block := body.read(MIB):
        digest.update(block)
    body.seek(start)
    return base64.b64encode(digest.digest()).decode()
