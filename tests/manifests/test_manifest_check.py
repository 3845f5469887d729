"""The check that a manifest's names exist, against a bucket that is a dict."""

import json
import random
import re

import pytest

from s3mountfs.errors import ManifestError
from tests.manifests.samples import WRITERS, MemoryLocator, Parsed, jsonl, parquet, parsed_among

NAMES = [f"x/{number:04}.jpg" for number in range(3000)]
FEW = NAMES[:50]


def mounted(kind, stored, state_dir=None, **options):
    objects = {
        "imaginaire": {
            "d/all_filenames.json": json.dumps({".": [name[2:6] for name in NAMES]}),
            "d/metadata.json": '{"x": "jpg"}',
        },
        "parquet": {"d/m": parquet([{"file_name": name} for name in NAMES])},
        "pattern": {"d/m": ""},
    }.get(kind) or {"d/m": WRITERS[kind](NAMES)}
    if kind == "pattern":
        options["locations"] = ("x/{0000..2999}.jpg",)
    objects |= {f"d/{name}": "" for name in stored}
    return Parsed(objects, state_dir, **{"allow_missing": False, **options})


@pytest.mark.parametrize("kind", [*sorted(WRITERS.keys() - {"index"}), "imaginaire", "parquet", "pattern"])
def test_more_than_a_few_missing_objects_are_refused_in_every_format(kind, tmp_path):
    assert "not found" not in mounted(kind, NAMES, tmp_path).remarks
    assert mounted(kind, random.Random(1).sample(NAMES, 2970)).rows == NAMES
    for stored in (NAMES[:2700], NAMES[:1000] + NAMES[1300:], [name for name in NAMES if name[5] != "7"]):
        with pytest.raises(
            ManifestError, match=r"tried, such as 's3://bucket/d/x/.*--allow-missing"
        ) as refusal:
            mounted(kind, stored, tmp_path)
        assert re.search(r"d/(x/\d+.jpg)", str(refusal.value))[1] not in stored
    accepted = mounted(kind, NAMES[:2700], tmp_path, allow_missing=True)
    assert accepted.rows == NAMES
    assert "Warning: Names not found" in accepted.remarks


def test_a_sound_manifest_costs_few_lookups(monkeypatch):
    asked = []
    monkeypatch.setattr(MemoryLocator, "existing", lambda self, refs: asked.extend(refs) or refs)
    mounted("list", [])
    assert 64 <= len(asked) <= 66


def test_a_small_key_cannot_hide_among_the_others():
    rows = [{"image": name} for name in NAMES] + [{"mask": f"{number}.png"} for number in range(5)]
    with pytest.raises(ManifestError, match=r"line 3001: '0.png' was not found.*--manifest-key mask=FOLDER"):
        parsed_among(jsonl(*rows), NAMES, keys=("image", "mask"))


def test_one_folder_for_rows_that_have_their_own_is_refused():
    content = "fold,clip\n" + "".join(f"{number // 300 + 1},{number}.wav\n" for number in range(900))
    stored = [f"audio/fold{number // 300 + 1}/{number}.wav" for number in range(900)]
    with pytest.raises(ManifestError, match=r"audio/fold1/\d+.wav.*a template such as"):
        parsed_among(content, stored, keys=("clip=audio/fold1",))
    assert parsed_among(content, stored, keys=("audio/fold{fold}/{clip}",)).rows == stored


@pytest.mark.parametrize("keys", [(), ("1",), ("1=x",)])
def test_a_name_with_an_ending_is_quoted_without_advice_that_cannot_work(keys):
    with pytest.raises(ManifestError, match=r"'a.jpg#.*was not found") as refusal:
        parsed_among("a.jpg#0\tA dog runs .\na.jpg#1\tA dog .\n", ["a.jpg", "x/a.jpg"], keys=keys)
    assert "--manifest-key" not in str(refusal.value)


@pytest.mark.parametrize("allow_missing", [False, True])
@pytest.mark.parametrize(
    ("header", "row", "key"),
    [
        ("path,label", "x/{}.jpg,1", "1"),
        ("img.path,label", "x/{}.jpg,1", "1"),
        ("path/name,avg. label", "x/{}.jpg,1", "1"),
        ("0,1", "x/{}.jpg,1", "1"),
        ("image_id2,label", "{},1", "1=x/{}.jpg"),
        ("0,1", "{},1", "x/{1}.jpg"),
        ("path label", "x/{}.jpg 1", "1"),
    ],
)
def test_a_header_never_becomes_a_file(header, row, key, allow_missing):
    content = "\n".join([header, *(row.format(name[2:6]) for name in FEW)])
    word, options = (
        re.split("[, ]", header)[0],
        {"keys": (key,), "label": "2", "allow_missing": allow_missing},
    )
    with pytest.raises(ManifestError, match=f"line 1: .*--manifest-ignore '{word}'"):
        parsed_among(content, FEW, **options)
    assert parsed_among(content, FEW, ignored=(word,), **options).rows == [f"1/{name[2:]}" for name in FEW]


@pytest.mark.parametrize("key", ["file_name", "id=x/{}.jpg"])
def test_a_total_or_a_gap_is_refused_until_it_is_ignored_or_exists(key):
    rows = [f"{name},{name[2:6]}" for name in NAMES]
    content = "\n".join(["file_name,id", *rows[:1500], "NA,NA", *rows[1500:], "Total,Total"])
    with pytest.raises(ManifestError, match=r"line 1502: .*--manifest-ignore 'NA' --manifest-ignore 'Total'"):
        parsed_among(content, NAMES, keys=(key,))
    parsed = parsed_among(content, NAMES, keys=(key,), ignored=("NA", "Total"))
    assert (parsed.rows, "--manifest-ignore: 2 " in parsed.remarks) == (NAMES, True)
    assert (
        len(parsed_among(content, [*NAMES, "NA", "Total", "x/NA.jpg", "x/Total.jpg"], keys=(key,)).rows)
        == 3002
    )


@pytest.mark.parametrize("keys", [(), ("1",)])
def test_lines_of_annotations_between_the_names_are_not_mounted(keys):
    with pytest.raises(ManifestError, match=r"line \d+: '[\d ]+' "):
        parsed_among("".join(f"{name}\n2\n449 330 122 149\n361 98 263 339\n" for name in FEW), FEW, keys=keys)


@pytest.mark.parametrize("can_list", [True, False])
@pytest.mark.parametrize(
    "lines",
    [
        ["cats"],
        ["cats/"],
        [".:", "cats", "", "./cats:", "1.jpg"],
        ["./empty"],
    ],
)
def test_a_listing_with_folders_but_not_their_files_is_refused(monkeypatch, lines, can_list):
    if not can_list:
        monkeypatch.setattr(MemoryLocator, "listed", lambda self, folder, count: None)
    with pytest.raises(ManifestError, match=r"without its contents|an empty folder"):
        parsed_among("\n".join(NAMES + lines), [*NAMES, "cats/1.jpg"])


@pytest.mark.parametrize("content", ["{}\nset.v2", "[2025-06-01 12:00:00 UTC]     0B set.v2/\n"])
def test_a_folder_is_found_among_files_whatever_its_name(content):
    rows = "".join(f"[2025-06-01 12:00:00 UTC]  47KiB STANDARD {name}\n" for name in NAMES)
    with pytest.raises(ManifestError, match=r"the folder 'set.v2/?' is named without its contents"):
        parsed_among(content.format("\n".join(NAMES)) + rows * (content[0] == "["), [*NAMES, "set.v2/1.jpg"])


@pytest.mark.parametrize("slash", ["", "/"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_recursive_listing_may_name_its_folders(slash, step):
    lines = [line for number in range(2500) for line in (f"./n{number}{slash}", f"./n{number}/1.jpg")][::step]
    files = [line[2:] for line in lines if line.endswith(".jpg")]
    assert sorted(parsed_among("\n".join(lines), files).walk()) == sorted([*files, "m"])
    with pytest.raises(ManifestError, match="without its contents"):
        parsed_among("\n".join([*lines, f"./last{slash}"]), [*files, "last/1.jpg"])


def test_names_without_extensions_are_names():
    words = [f"n{number}" for number in range(3000)]
    assert parsed_among("\n".join(words), words[:1000] + words[1010:]).rows == words
