"""Chooses the lane for an attempt, and swaps both S3 lanes when the credentials change."""

import logging
import threading
import time
from typing import Any

from s3mountfs.errors import StoreError
from s3mountfs.model import ObjectRef
from s3mountfs.store.boto_lane import BotoLane
from s3mountfs.store.client import Login
from s3mountfs.store.connection import Connection
from s3mountfs.store.fast_lane import FastLane
from s3mountfs.store.lane import Lane

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOGINS = 1.0


class Lanes:
    def __init__(self, connection: Connection, urls: Lane | None) -> None:
        self._connection = connection
        self._urls = urls
        self._lock = threading.Lock()
        self._logged_in_at = 0.0
        self.boto = BotoLane(connection, Login(connection))
        self._fast = FastLane(connection, self.boto)

    def choose(self, ref: ObjectRef, first_attempt: bool) -> Lane:
        if ref.bucket:
            return self._fast if first_attempt and self._fast.accepts(ref) else self.boto
        if self._urls is None:
            raise StoreError(f"{ref} is a URL, and none is fetched without --manifest-url-key")
        return self._urls

    def renew_login(self, refused: BotoLane) -> bool:
        """Look for other credentials than those that were refused. Returns whether there are any."""
        with self._lock:
            if self.boto is refused and time.monotonic() - self._logged_in_at > _SECONDS_BETWEEN_LOGINS:
                try:
                    self._adopt(Login(self._connection))
                except Exception as error:  # A file may be half written, or a provider down.
                    log.debug("no new credentials: %s", type(error).__name__)
                self._logged_in_at = time.monotonic()
            return self.boto is not refused

    def _adopt(self, login: Login) -> None:
        keys = _keys_of(login)
        try:
            if keys is None or keys == _keys_of(self.boto.login):
                return
        except Exception:  # The old provider has stopped working altogether.
            log.debug("the old credentials cannot be refreshed")
        boto = BotoLane(self._connection, login)
        self.boto, self._fast = boto, FastLane(self._connection, boto)
        log.info("picked up new credentials")


def _keys_of(login: Login) -> Any:
    return login.credentials and login.credentials.get_frozen_credentials()
