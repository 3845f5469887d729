"""Uploads one file. It needs no marker, since an object appears whole or not at all."""

from s3mountfs.checkpoints import names
from s3mountfs.checkpoints.marker import Stored
from s3mountfs.checkpoints.upload.files import LocalFile
from s3mountfs.checkpoints.upload.protection import marked_among, refusal, refusing_blind_overwrite
from s3mountfs.checkpoints.upload.transfer import Sent, Uploader
from s3mountfs.model import split


def upload_single(uploader: Uploader, file: LocalFile, key: str, sent: Sent, overwrite: bool) -> None:
    """A name such as `latest.pt` is there to be replaced. That of a step, or one in a marker, is not."""
    name = split(key)[1]
    parsed = names.parse(name)
    is_step = parsed.is_step and not parsed.is_log
    exists = not overwrite and uploader.head(key)
    holder = marked_among(uploader, [key]).get(key) if exists else None
    if not is_step and holder is None:
        uploader.send(file, key, sent)
        return
    label = file.digest(uploader.requests.check_not_stopped)
    if not exists:
        with refusing_blind_overwrite(uploader.uri(key)):
            uploader.send(file, key, sent, label, if_new=key in uploader.denied)
    elif not uploader.find(key, Stored(file.size, "", label)):
        raise refusal(uploader.uri(key if holder is None else holder), f"change {name!r}")
