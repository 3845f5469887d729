"""Each kind of manifest, through a real mount."""

import errno
import gzip
import json
import os

import pytest

from tests.archives.samples import make_tar, make_zip
from tests.manifests.samples import as_index, jsonl, put_named
from tests.support import fails_with, faults, random_bytes, read_tree, wait_until


def test_imaginaire_is_found_and_read_with_list_denied(s3, mount):
    tree = put_named(
        s3,
        "set/",
        [
            f"{kind}/{name}.{ext}"
            for kind, ext in (("rgb", "jpg"), ("seg", "png"))
            for name in ("a/f.1", "top")
        ],
    )
    names = {"a___001___": ["f.1"], "a___002___": ["f.1", "f.1"], ".": ["top"]}
    tree["all_filenames.json"] = s3.put("set/all_filenames.json", json.dumps(names, indent=4))
    tree["metadata.json"] = s3.put("set/metadata.json", '{"rgb": "jpg", "seg": "png", "paired": true}')
    s3.put("set/all_indices.json", "{}")
    s3.deny_list = True
    mounted = mount(prefix="set")
    assert read_tree(mounted.path) == tree
    assert "all_filenames.json (imaginaire): 4 files. --manifest off shows the live bucket" in mounted.output
    assert (mounted / "all_indices.json").read_text() == "{}"
    assert not (mounted / "rgb/absent.jpg").exists()


def test_a_stale_list_does_not_stop_a_store_that_refuses_dot_segments(s3, mount):
    tree = put_named(s3, "set/", ["images/a.png"])
    tree["all_filenames.json"] = s3.put("set/all_filenames.json", '{".": ["a"]}')
    tree["metadata.json"] = s3.put("set/metadata.json", '{"images": "jpg"}')
    s3.inject(faults.status(400, "XMinioInvalidResourceName"), when=lambda request: "/./" in request.key)
    assert read_tree(mount(prefix="set").path) == tree


def test_imaginaire_keys_from_the_bucket_root_show_under_the_base_folder(s3, mount):
    s3.put("harbour/rgb/day/f.jpg", "day")
    s3.put("harbour/rgb/./cover.jpg", "cover")
    s3.put("indexes/v2/all_filenames.json", '{"harbour/day": ["f"], "harbour/.": ["cover"]}')
    s3.put("indexes/v2/metadata.json", '{"rgb": "jpg"}')
    s3.put("indexes/v2/notes/a.txt", "named by no manifest")
    expected = {"rgb/day/f.jpg": b"day", "rgb/cover.jpg": b"cover"}
    mounted = mount(prefix="indexes/v2")
    assert read_tree(mounted / "harbour") == expected
    assert sorted(os.listdir(mounted.path)) == ["all_filenames.json", "harbour", "metadata.json", "notes"]
    assert "bucket-root" in mounted.output
    assert (
        read_tree(mount(prefix="harbour", manifest=s3.source("indexes/v2/all_filenames.json")).path)
        == expected
    )


@pytest.mark.parametrize("prefix", ["", "set/"])
def test_a_stale_imaginaire_manifest_hides_nothing_unless_it_is_named(s3, mount, prefix):
    files = put_named(s3, prefix, ["rgb/s/old.jpg", "rgb/s/new.jpg"])
    s3.put(f"{prefix}all_filenames.json", '{"s": ["old"]}')
    s3.put(f"{prefix}metadata.json", '{"rgb": "jpg"}')
    assert len(os.listdir(mount(prefix=prefix) / "rgb/s")) == len(files)
    named = mount(prefix=prefix, manifest=s3.source(f"{prefix}all_filenames.json"))
    assert os.listdir(named / "rgb/s") == ["old.jpg"]
    assert "Warning" not in named.output


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.jsonl", jsonl({"file_name": "a.jpg"}, {"file_name": "s3://bucket/private/pay.csv"})),
        ("metadata.csv", "file_name\na.jpg\ns3://bucket/private/pay.csv\n"),
        ("s3mountfs.index.gz", as_index(["pay.csv"]).replace("s3://bucket/d", "s3://other/private")),
    ],
    ids=["jsonl", "csv", "index"],
)
def test_only_a_manifest_that_is_named_reaches_outside_the_source(s3, mount, cli, tmp_path, name, content):
    s3.put_many({"public/a.jpg": "a", "private/pay.csv": "secret", f"public/{name}": content})
    s3.deny_list = True
    result = cli("mount", s3.source("public"), tmp_path, "--endpoint-url", s3.url)
    assert "private/pay.csv' lies outside the source. If you trust this manifest" in result.stderr
    assert s3.count(key="private/pay.csv") == 0
    assert "_buckets" in os.listdir(mount(prefix="public", manifest=s3.source(f"public/{name}")).path)


@pytest.mark.parametrize("layout", [None, "base-folder"])
def test_imaginaire_base_folder_may_have_become_the_bucket(s3, mount, layout):
    s3.put("rgb/day/f.jpg", "day")
    s3.put("all_filenames.json", '{"harbour/day": ["f"]}')
    s3.put("metadata.json", '{"rgb": "jpg"}')
    assert read_tree(mount(manifest_layout=layout) / "rgb") == {"day/f.jpg": b"day"}


@pytest.mark.parametrize("deny_list", [False, True])
def test_a_manifest_of_lmdb_records_shows_the_real_objects(s3, mount, deny_list):
    tree = put_named(s3, "", ["rgb/data.mdb", "rgb/lock.mdb"])
    tree["all_filenames.json"] = s3.put("all_filenames.json", '{".": ["x"]}')
    tree["metadata.json"] = s3.put("metadata.json", '{"rgb": "jpg"}')
    s3.deny_list = deny_list
    assert read_tree(mount().path) == tree


def test_hugging_face_metadata_is_used_only_where_list_is_denied(s3, mount):
    tree = put_named(s3, "", ["imgs/a.png", "imgs/b.png"])
    tree["metadata.csv"] = s3.put(
        "metadata.csv", "\ufeffFile_Name;label\r\n./imgs/a.png;1\r\nimgs\\b.png;2\r\n"
    )
    extra = put_named(s3, "", ["imgs/unnamed.png"])
    assert read_tree(mount().path) == tree | extra
    s3.deny_list = True
    assert read_tree(mount().path) == tree


def test_without_list_or_a_manifest_only_names_at_the_root_open(s3, mount):
    s3.put("a.txt", "a")
    s3.put("metadata.csv", "id,label\n1,2\n")
    s3.deny_list = True
    mounted = mount()
    assert (mounted / "a.txt").read_text() == "a"
    with fails_with(errno.EACCES):
        os.listdir(mounted.path)
    assert "--manifest" in mounted.log
    assert "Warning" in mounted.output


def test_manifest_off_ignores_a_broken_manifest(s3, mount):
    tree = {name: s3.put(name, "{") for name in ("all_filenames.json", "metadata.json")}
    assert read_tree(mount(manifest="off").path) == tree


@pytest.mark.parametrize("deny_list", [False, True])
def test_several_manifests_merge_and_may_reach_other_buckets(s3, mount, tmp_path, deny_list):
    tree = put_named(s3, "d/", ["img/a.jpg", "t-08.tar", "t-09.tar", "t-10.tar", "listed.txt"])
    other = s3.add_bucket("labels")
    tree["_buckets/labels/m/a.png"] = other.put("m/a.png", "mask")
    tree["_buckets/bucket/elsewhere.bin"] = s3.put("elsewhere.bin", "far")
    rows = gzip.compress(jsonl({"image": "a.jpg", "mask": "a.png"}).encode())
    tree["meta/rows.jsonl.gz"] = s3.put("d/meta/rows.jsonl.gz", rows)
    (tmp_path / "list.txt").write_text("d/listed.txt\ngs://bucket/elsewhere.bin\n")
    s3.deny_list = other.deny_list = deny_list
    mounted = mount(
        prefix="d",
        manifest=[s3.source("d/meta/rows.jsonl.gz"), "t-{08..10}.tar", tmp_path / "list.txt"],
        manifest_key=["image=../img", "mask=s3://labels/m"],
    )
    assert read_tree(mounted.path) == tree


@pytest.mark.parametrize("deny_list", [False, True])
@pytest.mark.parametrize(
    ("content", "word", "line"),
    [
        ("path\nd/a.jpg\nd/LICENSE\nd/b.jpg\n", "path", 1),
        ("file_name,count\na.jpg,1\nLICENSE,1\nb.jpg,2\nTotal,4\n", "Total", 5),
    ],
)
def test_a_header_or_a_total_is_refused_with_the_flag_that_leaves_it_out(
    s3, mount, cli, tmp_path, content, word, line, deny_list
):
    tree = put_named(s3, "d/", ["a.jpg", "b.jpg", "LICENSE"])
    (tmp_path / "names").write_text(content)
    s3.deny_list = deny_list
    refused = cli(
        "mount", s3.source("d"), tmp_path, "--endpoint-url", s3.url, "--manifest", tmp_path / "names"
    )
    assert f"--manifest-ignore '{word}'" in refused.stderr
    mounted = mount(prefix="d", manifest=tmp_path / "names", manifest_ignore=word)
    assert read_tree(mounted.path) == tree
    assert f"--manifest-ignore: 1 (the first is {tmp_path}/names, line {line})" in mounted.output


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("img/a.jpg 0\n", [], "'img/a.jpg 0' is no object, but its column 1 is. Give --manifest-key 1."),
        (
            '{"image": "a.jpg"}',
            ["--manifest-key", "image=images"],
            "'a.jpg' was not found. Names not found: 1 of the 1 tried, such as 's3://bucket/images/a.jpg'.",
        ),
    ],
)
def test_names_that_lead_nowhere_are_refused(s3, cli, tmp_path, content, flags, message):
    s3.put("img/a.jpg", "a")
    s3.put("names", content)
    s3.deny_list = True
    result = cli(
        "mount", s3.source(), tmp_path, "--endpoint-url", s3.url, "--manifest", s3.source("names"), *flags
    )
    assert f"s3://bucket/names, line 1: {message}" in result.stderr
    assert not os.path.ismount(tmp_path)


def test_a_label_list_shows_class_folders_that_are_fetched_ahead_and_refreshed(s3, mount, cli, tmp_path):
    names = [f"val/grey heron {number * 37 % 100:02}.jpg" for number in range(100)]
    stored = put_named(s3, "", names)
    paths = [f"{number % 7}/{name[4:]}" for number, name in enumerate(names)]
    lines = s3.put(
        "lists/val.txt", "".join(f"{name} {path[0]}\r\n" for name, path in zip(names, paths, strict=True))
    )
    mounted = mount(
        manifest=s3.source("lists/val.txt"), manifest_key=1, manifest_label=2, metadata_ttl="indefinite"
    )
    s3.clear_log()
    s3.latency = 0.02
    for path in paths[:20]:
        (mounted / path).read_bytes()
    wait_until(lambda: s3.count("GET", names[24]))
    s3.latency = 0
    assert read_tree(mounted.path) == dict(zip(paths, stored.values(), strict=True))
    assert s3.count("GET") == 100
    s3.put(names[0], "new")
    cli("refresh", mounted / "0", check=True)
    assert (mounted / paths[0]).read_text() == "new"
    (tmp_path / "val.txt").write_bytes(lines)
    warmed = cli("warm", mounted.path, "--from", tmp_path / "val.txt", "--manifest-key", "1", check=True)
    assert "Cached 100 files" in warmed.stdout


@pytest.mark.parametrize("deny_list", [False, True])
def test_a_manifest_names_the_members_of_archives(s3, mount, cli, tmp_path, deny_list):
    s3.put("d/images.zip", make_zip({"a.jpg": b"a", "sub/b c.jpg": b"b", "unnamed.jpg": b"u"}))
    s3.put("d/x/more.tar", make_tar({"c.jpg": b"c"}))
    s3.put("d/loose/d.jpg", "d")
    tree = {"images/a.jpg": b"a", "images/sub/b c.jpg": b"b", "x/more.tar/c.jpg": b"c", "loose/d.jpg": b"d"}
    (tmp_path / "names").write_text("\n".join(tree))
    s3.deny_list = deny_list
    mounted = mount(prefix="d", manifest=tmp_path / "names", archives=True)
    assert read_tree(mounted.path) == tree
    assert "Warning" not in mounted.output
    s3.put("d/images.zip", make_zip({"a.jpg": b"new"}))
    cli("refresh", mounted / "images", check=True)
    assert (mounted / "images/a.jpg").read_text() == "new"


def test_a_csv_of_ids_labels_the_members_of_a_zip_and_needs_archives(s3, mount, cli, tmp_path):
    s3.put("train.zip", make_zip({"0a.jpg": b"a", "0b.jpg": b"b"}))
    s3.put("labels.csv", "id,breed\n0a,pug\n0b,../collie\n")
    flags = [
        "--manifest",
        s3.source("labels.csv"),
        "--manifest-key",
        "id=train/{}.jpg",
        "--manifest-label",
        "breed",
    ]
    assert read_tree(mount(*flags, archives=True).path) == {"pug/0a.jpg": b"a", "..%2Fcollie/0b.jpg": b"b"}
    assert "add --archives" in cli("mount", s3.source(), tmp_path, "--endpoint-url", s3.url, *flags).stderr


def test_a_field_with_two_folders_names_a_file_in_each(s3, mount, tmp_path):
    tree = put_named(s3, "", ["images/a.png", "masks/a.png"])
    (tmp_path / "rows").write_text(jsonl({"name": "a.png"}))
    mounted = mount(manifest=tmp_path / "rows", manifest_key=["name=images", "name=masks"])
    assert read_tree(mounted.path) == tree


def test_an_inventory_shows_the_current_objects_below_the_source(s3, mount):
    tree = put_named(s3, "d/", ["grey heron+1.jpg"])
    reports = s3.add_bucket("reports")
    part = (
        '"bucket","d/grey+heron%2B1.jpg","true","false","16","2025-06-01T10:00:00.000Z"\n'
        '"bucket","d/old.jpg","false","false","1","2025-06-01T10:00:00.000Z"\n'
        '"bucket","d/deleted.jpg","true","true","",""\n'
        '"bucket","other/x.jpg","true","false","1","2025-06-01T10:00:00.000Z"\n'
    )
    reports.put("data/p0.csv.gz", gzip.compress(part.encode()))
    report = {
        "sourceBucket": "bucket",
        "destinationBucket": "arn:aws:s3:::reports",
        "fileFormat": "CSV",
        "fileSchema": "Bucket, Key, IsLatest, IsDeleteMarker, Size, LastModifiedDate",
        "files": [{"key": "data/p0.csv.gz"}],
    }
    reports.put("manifest.json", json.dumps(report))
    s3.deny_list = True
    mounted = mount(prefix="d", manifest="s3://reports/manifest.json")
    assert read_tree(mounted.path) == tree
    assert "outside the source: 1" in mounted.output


def test_a_downloaded_inventory_serves_mount_and_warm(s3, mount, cli, tmp_path):
    tree = put_named(s3, "d/", ["a.jpg", "b.jpg"])
    report = {
        "sourceBucket": "bucket",
        "destinationBucket": "arn:aws:s3:::reports",
        "fileFormat": "CSV",
        "fileSchema": "Bucket, Key",
        "files": [{"key": "bucket/daily/data/p0.csv.gz"}],
    }
    manifest, part = tmp_path / "2025-06-01T01-00Z/manifest.json", tmp_path / "data/p0.csv.gz"
    for path in (manifest, part):
        path.parent.mkdir()
    manifest.write_text(json.dumps(report))
    part.write_bytes(gzip.compress(b'"bucket","d/a.jpg"\n"bucket","d/b.jpg"\n'))
    mounted = mount(prefix="d", manifest=manifest)
    s3.clear_log()
    cli("warm", mounted.path, "--from", manifest, "--shard", "1/2", check=True)
    assert [request.key for request in s3.requests("GET")] == ["d/b.jpg"]
    assert read_tree(mounted.path) == tree
    part.unlink()
    assert "Download it to the manifest's folder" in cli("warm", mounted.path, "--from", manifest).stderr


def test_a_rewritten_json_array_keeps_its_numbers_and_its_empty_rows(s3, mount):
    rows = [{"view": {"url": f"{s3.url}/web/a.jpg"}, "box": [0.25, 1e-7, 3]}, {"view": None, "box": []}]
    s3.put("rows.json", json.dumps(rows))
    mounted = mount(manifest=s3.source("rows.json"), manifest_url_key="view.url")
    first, second = map(json.loads, (mounted / "rows.local.jsonl").read_text().splitlines())
    assert (first["box"], second) == (rows[0]["box"], rows[1])


def test_urls_show_as_files_beside_a_rewritten_manifest(s3, mount):
    web = s3.add_bucket("web")
    data = web.put("cat.jpg", random_bytes(3000))
    rows = [{"image": f"{s3.url}/web/{name}.jpg?v=1", "text": f"a {name}"} for name in ("cat", "dead", "cat")]
    s3.put("d/meta/train.jsonl", jsonl(*rows))
    mounted = mount(prefix="d", manifest=s3.source("d/meta/train.jsonl"), manifest_url_key="image")
    cat, dead, again = map(json.loads, (mounted / "meta/train.local.jsonl").read_text().splitlines())
    assert s3.count(key="cat.jpg") == 0
    assert cat == again
    assert cat["text"] == "a cat"
    assert sorted(map(str, (mounted / "_urls").iterdir())) == sorted([cat["image"], dead["image"]])
    with fails_with(errno.ENOENT), open(dead["image"]):
        pass
    with open(cat["image"], "rb") as file:
        assert file.read() == data
    assert not any("authorization" in request.headers for request in s3.requests(key="cat.jpg"))


def test_thousands_of_manifests(s3, mount):
    """Their flags are longer than one packet between the processes."""
    s3.put_many({f"{'f' * 60}/{number}.{ending}": "" for number in range(2500) for ending in "ab"})
    mounted = mount(manifest=[f"{'f' * 60}/{number}.{{a,b}}" for number in range(2500)])
    assert len(os.listdir(mounted / ("f" * 60))) == 5000
