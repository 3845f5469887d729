"""Keys as paths and templates, and JSON objects, against a bucket that is a dict."""

import io
import json
import re

import pyarrow.parquet
import pytest

from s3mountfs.errors import ManifestError
from s3mountfs.manifests import limits
from tests.manifests.samples import jsonl, parquet, parsed_among

CLIPS = [{"fold": 1, "clip": "a.wav", "kind": "owl"}, {"fold": 2, "clip": "b.wav", "kind": "cat"}]
CLIP_ROWS = [list(clip.values()) for clip in CLIPS]


@pytest.mark.parametrize(
    ("content", "fold", "clip", "kind"),
    [
        ("Fold,clip,kind\n1,a.wav,owl\n2,b.wav,cat\n", "fold", "clip", "kind"),
        ("1 a.wav owl\n2 b.wav cat\n", "1", "2", "3"),
        (jsonl(*CLIPS), "fold", "clip", "kind"),
        (jsonl(*CLIP_ROWS), "1", "2", "3"),
        (json.dumps(CLIPS), "fold", "clip", "kind"),
        (json.dumps(CLIP_ROWS), "1", "2", "3"),
        (parquet(CLIPS), "fold", "clip", "kind"),
        (parquet(CLIPS), "1", "2", "3"),
        *(
            (json.dumps(value, indent=indent), *(path + field for field in fields))
            for indent in (None, 1)
            for value, path, fields in [
                ({"set": {"train": CLIPS}}, "set.train.", list(CLIPS[0])),
                ({"train": CLIP_ROWS, "n": 2}, "train.", "123"),
                ({"a.wav": CLIPS[0], "b.wav": CLIPS[1]}, "*.", list(CLIPS[0])),
                ({"by": {"x": CLIP_ROWS[0], "y": CLIP_ROWS[1]}}, "by.*.", "123"),
            ]
        ),
    ],
    ids=range(16),
)
def test_a_key_means_the_same_in_every_format(content, fold, clip, kind):
    stored = ["audio/fold=1/a.wav", "audio/fold=2/b.wav", "a.wav", "b.wav"]
    template = f"audio/fold={{{fold}}}/{{{clip}}}"
    assert parsed_among(content, stored, keys=(clip,)).rows == stored[2:]
    assert parsed_among(content, stored, keys=(template,)).rows == stored[:2]
    labelled = parsed_among(content, stored, keys=(template,), label=kind)
    assert labelled.keys() == {"owl/a.wav": f"d/{stored[0]}", "cat/b.wav": f"d/{stored[1]}"}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("value", "wrong", "key"),
    [
        ({"train": [["a.png", "owl"], ["b.png", "cat"]]}, "train", "train.1"),
        (
            {"metadata": {"size": 1}, "weight_map": {"l.0.w": "a.png", "l.1.w": "b.png"}},
            "weight_map",
            "weight_map.*",
        ),
    ],
)
def test_the_advised_key_works(value, wrong, key, indent):
    content, names = json.dumps(value, indent=indent), ["a.png", "b.png"]
    for keys in (("other",), (wrong,)):
        with pytest.raises(ManifestError, match=re.escape(key)):
            parsed_among(content, names, keys=keys)
    assert parsed_among(content, names, keys=(key,)).rows == names


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("value", [["a", "b", "c"], [["a", "b"], ["c"]], {"x": "a", "y": ["b", "c"]}])
def test_a_star_takes_all_values(value, indent):
    assert parsed_among(json.dumps({"v": value}, indent=indent), "abc", keys=("v.*",)).rows == list("abc")


def test_a_star_takes_the_values_of_a_map_in_parquet():
    file, kind = io.BytesIO(), pyarrow.map_(pyarrow.string(), pyarrow.string())
    pyarrow.parquet.write_table(
        pyarrow.table({"views": pyarrow.array([[("l", "a"), ("r", "b")]], kind)}), file
    )
    assert parsed_among(file.getvalue(), "ab", keys=("views.*",)).rows == ["a", "b"]


@pytest.mark.parametrize(
    ("write", "key"),
    [
        (lambda rows: jsonl(*rows), "image"),
        (json.dumps, "image"),
        (lambda rows: json.dumps({"data": rows}), "data.image"),
        (lambda rows: json.dumps({"data": rows}, indent=1), "data.image"),
    ],
)
def test_rows_without_the_field_are_counted(write, key):
    parsed = parsed_among(write([{"text": "hi"}] * 300 + [{"image": "a.jpg"}]), ["a.jpg"], keys=(key,))
    assert parsed.rows == ["a.jpg"]
    assert parsed.remarks.startswith("Rows that name no file: 300 ")


@pytest.mark.parametrize("keys", [(), ("images.file_name",), ("Images.File_Name", "more.deep.file_name")])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_object_is_streamed_past_the_limit_of_a_line(monkeypatch, indent, keys):
    monkeypatch.setattr(limits, "MAX_LINE", 1000)
    names = [f"{number}.jpg" for number in range(300)]
    coco = {
        "licenses": [],
        "annotations": [{"segmentation": [[0.5] * 2000], "image_id": 1}],
        "images": [{"id": 1, "file_name": name} for name in names],
        "more": [{"deep": {"file_name": ["z.png"]}}],
    }
    expected = names if len(keys) == 1 else [*names, "z.png"]
    assert parsed_among(json.dumps(coco, indent=indent), expected, keys=keys).rows == expected


@pytest.mark.parametrize("count", [2, 300])
@pytest.mark.parametrize("indent", [None, 2])
def test_each_table_of_a_json_object_must_name_objects(indent, count):
    images, masks = ([f"{number}.{ending}" for number in range(count)] for ending in ("jpg", "png"))
    tables = {"images": images, "annotations": masks}
    panoptic = json.dumps(
        {key: [{"file_name": name} for name in tables[key]] for key in tables}, indent=indent
    )
    stored = images + [f"masks/{name}" for name in masks]
    with pytest.raises(ManifestError, match=r"\.png' was not found.*key annotations.file_name=FOLDER"):
        parsed_among(panoptic, stored)
    keys = ("images.file_name", "annotations.file_name=masks")
    assert parsed_among(panoptic, stored, keys=keys).rows == stored


def test_an_object_may_have_many_tables():
    clips = {str(number): [{"file_name": f"{number}/{frame}.jpg"} for frame in "ab"] for number in range(9)}
    names = [frame["file_name"] for frames in clips.values() for frame in frames]
    assert parsed_among(json.dumps(clips, indent=1), names).rows == names
