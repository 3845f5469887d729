"""Compares the files of an upload with what its folder holds, before anything is sent."""

from s3mountfs.checkpoints.marker import MARKER_NAME, WITHDRAWN, Files, Marker
from s3mountfs.checkpoints.records import WHOLE, RecordName
from s3mountfs.checkpoints.upload.destination import Destination
from s3mountfs.checkpoints.upload.protection import marked_among, refusal, refusing_blind_overwrite


class Comparison:
    def __init__(self, destination: Destination, name: RecordName, files: Files) -> None:
        self._destination, self._name, self._files = destination, name, files
        uploader, marker = destination.uploader, destination.marker()
        self._listed = destination.list(
            name.part.total * len(files) + len(marker.files if marker else ()) + 1
        )
        if not marker and MARKER_NAME in self._listed.objects:  # It may have just been written.
            marker = destination.marker()
        self.marker = marker
        candidates = filter(self._listed.may_hold, files)
        found = uploader.each(lambda name: uploader.find(destination.key(name), files[name]), candidates)
        self.arrived = {name: stored for name, stored in found.items() if stored}
        self.to_send = [name for name in files if name not in self.arrived]

    def is_repeat(self, overwrite: bool) -> bool:
        """Whether the checkpoint is complete with these very files, so that there is nothing to do."""
        marker, names = self.marker, self._files.keys()
        if not marker or self.to_send or not names <= self._intact(marker) == marker.files.keys():
            return False
        if overwrite:  # A part that was saved anew is awaited by other parts, which may have changed.
            return marker.alone and self._name.id in marker.uploads
        return marker.parts == self._name.part.total > 1 or names == marker.files.keys()

    def refuse_harm(self) -> None:
        """To the folder's own checkpoint, or to one above or below it."""
        destination, uploader = self._destination, self._destination.uploader
        if self.marker and (harm := self._harm(self.marker)):
            raise refusal(destination.uri, harm)
        if not self.marker and MARKER_NAME in self._listed.objects and destination.is_unreadable(MARKER_NAME):
            raise refusal(destination.uri, "need s3:GetObject to tell whether it changes anything")
        keys = [destination.key(name) for name in self.to_send if self._listed.may_hold(name)]
        for key, folder in marked_among(uploader, keys, but=destination.folder).items():
            raise refusal(uploader.uri(folder), f"change {uploader.uri(key)}")
        key = destination.key(MARKER_NAME)
        if self._name.part == WHOLE and key in uploader.denied and not self._listed.whole:
            with refusing_blind_overwrite(destination.uri):
                uploader.put(key, WITHDRAWN, if_new=True)

    def contradicts_marker(self) -> bool:
        """Whether a marker might vouch for a mix of old and new files while they are sent."""
        marker, is_whole = self.marker, self._name.part == WHOLE
        if marker is None:  # One that we may not read. For a part, it could be that of its own attempt.
            return is_whole and self._listed.may_hold(MARKER_NAME)
        only_adds = is_whole and marker.files.keys() <= self.arrived.keys()
        return not only_adds and not all(self._agrees(marker, name) for name in self.to_send)

    def _harm(self, marker: Marker) -> str | None:
        intact = self._intact(marker)
        if changed := intact.intersection(self.to_send):
            return f"change {min(changed)!r}"
        if self._name.part == WHOLE:
            return f"drop {min(dropped)!r}" if (dropped := intact - self._files.keys()) else None
        # A part cannot tell what the others will bring, so all that it may do is to put its own files back.
        is_mending = self._name.part.total == marker.parts and all(
            self._agrees(marker, n) for n in self._files
        )
        return "put another in its place" if intact and not is_mending else None

    def _agrees(self, marker: Marker, name: str) -> bool:
        return name in marker.files and marker.files[name].content == self._files[name].content

    def _intact(self, marker: Marker) -> set[str]:
        return {name for name, stored in marker.files.items() if self._listed.may_match(name, stored)}
