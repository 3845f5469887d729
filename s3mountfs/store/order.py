"""Whether a bucket lists in name order.

S3 promises that, but directory buckets list in no order, `rclone serve s3` by time, and others folder by
folder. A sorted page proves little, as files tend to be written in the order of their names. So the order
counts only once the store has also started a listing at a name that is no key, and at the right place. One
name out of place, in any listing, ends the trust for good.
"""

import logging
from collections.abc import Callable, Iterator

from s3mountfs.errors import StoreError
from s3mountfs.store.backend import Page

log = logging.getLogger(__name__)
_LEAST_EVIDENCE = 8
"""Fewer names can be sorted by chance."""


class NameOrder:
    def __init__(self, bucket: str, only_folders: bool) -> None:
        self.is_refuted = self.only_folders = only_folders
        """A bucket that lists only whole folders does so in no order."""
        self._bucket = bucket
        self._is_proved = False

    def watch(self, pages: Iterator[Page], start_after: str) -> Iterator[Page]:
        """Passes a listing on, and looks for names that are out of place."""
        for page in pages:
            self._note(page, start_after)
            start_after = page.highest or start_after
            yield page

    def _note(self, page: Page, after: str) -> None:
        """`after` is where the page should begin."""
        if self.is_refuted:
            return
        keys = [key for key, _ in page.objects]
        # Some stores repeat the folder in which they were told to begin.
        folders = [prefix for prefix in page.prefixes if not after.startswith(prefix)]
        if any(names and (names[0] < after or names != sorted(names)) for names in (keys, folders)):
            self.refute()

    def refute(self) -> None:
        if not self.is_refuted:
            self.is_refuted = True
            log.info("%s does not list in name order, so only whole listings count", self._bucket)

    def holds(self, page: Page, list_after: Callable[[str], Iterator[Page]]) -> bool:
        """Until the order is proved, this costs a LIST, which `page` is compared with."""
        if not (self._is_proved or self.is_refuted) and page.objects:
            after = page.objects[0][0] + "!"
            expected = [name for name in _names(page) if name > after]
            if len(expected) >= _LEAST_EVIDENCE:
                self._prove(list_after(after), expected[0])
        return self._is_proved and not self.is_refuted

    def _prove(self, pages: Iterator[Page], expected: str) -> None:
        try:
            found = next((name for page in pages for name in _names(page)), None)
        except StoreError as error:
            log.debug("the order of %s is still unknown: %s", self._bucket, error)
            return
        if found == expected:
            self._is_proved = True
        else:
            self.refute()


def _names(page: Page) -> list[str]:
    return sorted([key for key, _ in page.objects] + page.prefixes)
