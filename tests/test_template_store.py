"""Local sources, names, and what keeps a layer in the store."""

import contextlib
import fcntl
import gzip
import json
import os
import shutil
import signal
import socket
import subprocess

import pytest
import tiny_images
from conftest import require
from harness import processes_with, wait_until
from images import (
    ARCHITECTURE,
    Blobs,
    contents,
    digest,
    file,
    folder,
    imported,
    layout,
    listed,
    merged,
    new_path,
    refused,
    saved,
    stored,
    symlink,
    tar,
    zstd,
)

BASE, TOP = tar(folder("etc"), file("etc/a", "a"), file("b", "b")), tar(file(".wh.b"), file("c"))
MERGED = {"etc": None, "etc/a": "a", "c": ""}
SETTINGS = {"Env": ["A=1", "B=x=y", "A=2"], "User": "app:7", "WorkingDir": "/w", "Cmd": ["sh"]}


def test_a_folder_becomes_a_root(hutch):
    root = hutch.mkdir(hutch.folder / "root")
    hutch.write(root / "bin/tool", "tool", 0o750)
    hutch.write(root / ".wh.plain", "caf\u00e9")
    hutch.write(root / "caf\u00e9", "")
    os.link(root / "bin/tool", root / "twin")
    hutch.write(root / "holes", "")
    os.truncate(root / "holes", 1 << 20)
    (root / "out").symlink_to(hutch.home)
    with socket.socket(socket.AF_UNIX) as sock:
        sock.bind(str(root / "socket"))
    root.chmod(0o700)
    row = imported(hutch, "../root")
    assert row["source"] == str(root)
    assert contents(hutch, row) == {
        "bin": None,
        "bin/tool": "tool",
        "twin": "tool",
        ".wh.plain": "caf\u00e9",
        "caf\u00e9": "",
        "holes": "\0" * (1 << 20),
        "out": f"-> {hutch.home}",
    }
    tree = hutch.state / "templates/layers" / row["layers"][0] / "tree"
    assert (tree / "twin").samefile(tree / "bin/tool")
    assert (tree / "twin").stat().st_uid == tree.stat().st_uid
    assert [path.stat().st_mode & 0o777 for path in (tree, tree / "twin")] == [0o755, 0o750]
    assert imported(hutch, root, name="again")["layers"] == row["layers"]


def test_a_folder_is_imported_without_the_state_folder_in_it(caller):
    assert contents(caller, imported(caller, caller.folder)) == {"home": None, "project": None}


@pytest.mark.parametrize("hutch", ["single"], indirect=True)
@pytest.mark.parametrize("closed", ["sub", "sub/secret"])
def test_a_folder_that_cannot_be_read_whole_is_refused(hutch, closed):
    hutch.write(hutch.project / "sub/secret", "x")
    (hutch.project / closed).chmod(0)
    assert closed in refused(hutch, ".")
    (hutch.project / closed).chmod(0o700)
    imported(hutch, ".")


@pytest.mark.parametrize("pack", [gzip.compress, zstd, bytes])
def test_a_layout_keeps_its_settings(caller, pack):
    row = imported(caller, layout(caller, BASE, TOP, pack=pack, settings=SETTINGS))
    assert sorted(row["env"]) == ["A=2", "B=x=y"]
    assert (row["user"], row["workdir"], row["command"]) == ("app:7", "/w", ["sh"])
    assert contents(caller, row) == MERGED


@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
def test_archives_as_skopeo_writes_them(caller, kind):
    require(shutil.which("skopeo"), "skopeo")
    source, archive = layout(caller, BASE, TOP, settings=SETTINGS), caller.folder / "image.tar"
    copy = ["skopeo", "--insecure-policy", "copy", f"oci:{source}", f"{kind}:{archive}:a:1"]
    subprocess.run(copy, check=True, capture_output=True)
    row = imported(caller, archive)
    assert (contents(caller, row), row["user"]) == (MERGED, "app:7")
    assert len(stored(caller, "layers")) == 2
    piped = {"input": gzip.compress(archive.read_bytes()), "text": False}
    assert imported(caller, "-", name="piped", **piped)["layers"] == row["layers"]


def docker_save(second_layer):
    rootfs = {"diff_ids": [digest(BASE)] * 2}
    config = {"os": "linux", "architecture": ARCHITECTURE, "rootfs": rootfs}
    manifest = [{"Config": "c.json", "Layers": ["1/layer.tar", "2/layer.tar"]}]
    return tar(
        folder("1", mode=0o700),
        file("1/layer.tar", BASE, mode=0o600),
        second_layer,
        file("c.json", json.dumps(config), mode=0o600),
        file("manifest.json", json.dumps(manifest), mode=0o600),
    )


def test_a_saved_image_links_only_within_itself(hutch):
    outward = symlink("2/layer.tar", saved(hutch, BASE))
    assert "not a plain file within" in refused(hutch, saved(hutch, docker_save(outward)))
    wrong = saved(hutch, docker_save(file("2/layer.tar", TOP)))
    assert "layer 2 of 2: it is corrupt" in refused(hutch, wrong)
    row = imported(hutch, saved(hutch, docker_save(symlink("2/layer.tar", "../1/layer.tar"))))
    assert contents(hutch, row)["b"] == "b"


def test_one_of_several_images_must_be_chosen(caller):
    blobs = Blobs()
    named = [
        blobs.image(tar(file(name))) | {"annotations": {"org.opencontainers.image.ref.name": name}}
        for name in ("one", "two")
    ]
    source = blobs.write_layout(new_path(caller), *named)
    assert "several images; --image chooses among: two, one" in refused(caller, source)
    assert "no such image" in refused(caller, source, "--image=three")
    assert contents(caller, imported(caller, source, "--image=two")) == {"two": ""}


def test_documents_that_do_not_add_up_are_refused(caller):
    for options, message in (
        ({"rootfs": {"diff_ids": []}}, "it has 1 layers, and its configuration lists 0"),
        ({"rootfs": {"diff_ids": [digest(TOP)]}}, "the image's configuration says"),
        ({"rootfs": {"diff_ids": ["sha256:../../" + "a" * 58]}}, "is not a digest"),
        ({"settings": {"Env": "A=1"}}, "wrong type"),
        ({"architecture": "s390x"}, "give --platform linux/s390x"),
    ):
        assert message in refused(caller, layout(caller, BASE, **options))
    assert "more than 127 layers" in refused(caller, layout(caller, *[BASE] * 128))
    imported(caller, layout(caller, BASE, architecture="s390x"), "--platform=linux/s390x")
    assert (
        len(
            imported(caller, layout(caller, *[BASE] * 127), "--platform=linux/" + ARCHITECTURE)[
                "layers"
            ]
        )
        == 127
    )


def test_layers_are_shared_until_their_last_template_goes(hutch):
    small = imported(hutch, layout(hutch, BASE), name="org/small:1")
    large = imported(hutch, layout(hutch, BASE, TOP, pack=zstd), name="large")
    assert large["layers"][:1] == small["layers"]
    assert len(stored(hutch, "layers")) == 2
    table = [line.split()[0] for line in hutch("template", "ls").stdout.splitlines()]
    assert table == ["NAME", "large:latest", "org/small:1"]

    imported(hutch, layout(hutch, BASE), name="large")
    assert len(stored(hutch, "layers")) == 1
    assert hutch("template", "rm", "org/small:1").returncode == 0
    assert len(stored(hutch, "layers")) == 1
    done = hutch("template", "rm", "missing", "large")
    assert (done.returncode, "no template 'missing'" in done.stderr) == (125, True)
    assert stored(hutch) == []


def test_a_failed_import_leaves_the_old_template(caller):
    row = imported(caller, saved(caller, BASE))
    refused(caller, saved(caller, TOP[:600]))
    assert listed(caller) == {"t:latest": row}


def test_names_and_missing_files(caller):
    assert (caller("template", "ls").stdout, listed(caller)) == ("", {})
    assert not caller.state.exists()
    source = saved(caller, BASE)
    for name in "../up", "a b", "a+b", "a:", "", "x" * 241:
        assert "cannot name a template" in caller("template", "import", name, source).stderr
    assert "choose another name" in caller("template", "import", "host", source).stderr
    imported(caller, source, name="x" * 240)
    assert "No such file" in refused(caller, "rootfs.tar")


def test_what_is_locked_is_not_collected(caller):
    row = imported(caller, saved(caller, BASE))
    with (caller.state / "templates/records" / row["id"]).open() as record:
        fcntl.flock(record, fcntl.LOCK_SH)
        assert caller("template", "rm", "t").returncode == 0
        with merged(caller, row) as root:
            assert (root / "b").read_text() == "b"
    assert caller("template", "rm", "--cache").returncode == 0
    assert stored(caller) == []


def test_a_cached_step_keeps_its_layer_for_a_week(caller):
    layers = [
        imported(caller, saved(caller, data), name=name)["layers"][0]
        for name, data in (("a", BASE), ("b", TOP))
    ]
    steps = [caller.write(caller.state / "templates/steps" / name, name) for name in layers]
    week_ago = steps[0].stat().st_mtime - 7 * 24 * 3600
    os.utime(steps[0], (week_ago - 3600,) * 2)
    os.utime(steps[1], (week_ago + 3600,) * 2)
    caller("template", "rm", "a", "b")
    assert [path.name for path in stored(caller, "layers")] == layers[1:]
    caller("template", "rm", "--cache")
    assert stored(caller) == []


def test_a_record_of_a_later_format_keeps_all_layers(caller):
    row = imported(caller, saved(caller, BASE))
    record = caller.state / "templates/records" / row["id"]
    record.write_text('{"format": 2}')
    for command in ["ls"], ["rm", "--cache"]:
        done = caller("template", *command)
        assert (done.returncode, "not in format 1" in done.stderr) == (125, True)
    assert len(stored(caller, "layers")) == 1
    assert caller("template", "rm", "t").returncode == 0
    assert stored(caller) == []


@contextlib.contextmanager
def halfway(hutch):
    """An import that waits for the rest of its tarball."""
    whole = tar(
        folder("shut", mode=0, uid=5), file("shut/a"), file("marker"), file("z", bytes(600_000))
    )
    with hutch.start("template", "import", "t", "-", stdin=subprocess.PIPE, text=False) as process:
        process.stdin.write(whole[:400_000])
        process.stdin.flush()
        wait_until(lambda: list(hutch.state.glob("*/work/*/tree/marker")), "it unpacks")
        yield process, whole[400_000:]


def test_an_import_in_progress_is_not_collected(caller):
    with halfway(caller) as (process, rest):
        assert caller("template", "rm", "--cache").returncode == 0
        process.communicate(rest)
    assert "marker" in contents(caller, listed(caller)["t:latest"])


def test_an_interrupted_import_clears_up(caller):
    with halfway(caller) as (process, _):
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 125
    assert stored(caller) == []


def test_a_killed_import_is_swept_later(hutch):
    with halfway(hutch) as (process, _):
        process.kill()
        programs = str(hutch.prefix / "libexec/hutch/hutch-")
        wait_until(
            lambda: (
                not processes_with(programs + "importer") + processes_with(programs + "unpacker")
            ),
            "its processes have ended",
        )
    assert (listed(hutch), len(stored(hutch))) == ({}, 1)
    imported(hutch, saved(hutch, BASE))
    assert stored(hutch, "work") == []


def test_imports_and_removals_at_once(caller):
    source = layout(caller, BASE, TOP)
    with contextlib.ExitStack() as stack:
        commands = [["import", "t", source] for _ in range(6)]
        commands[1::2] = [["rm", "--cache"]] * 3
        commands += [["import", "other", source], ["rm", "--cache"]]
        started = [stack.enter_context(caller.start("template", *words)) for words in commands]
        for process in started:
            assert process.wait(60) == 0, process.stderr.read()
    assert [contents(caller, row) for row in listed(caller).values()] == [MERGED] * 2
    assert len(stored(caller, "layers")) == 2


def test_an_image_cannot_overrule_a_policys_file_by_its_home(caller):
    passwd = tiny_images.text("root:x:0:0::/etc:/bin/sh\n")
    own = {"/etc/passwd": passwd, "/etc/managed": tiny_images.text("the image's")}
    tiny_images.store(caller, "t", tiny_images.busybox() | own)
    flags = ["--template=t", "--file=/etc/managed=the policy's", "--file=~/seed=first"]
    script = "echo changed > /etc/managed; echo changed > ~/seed; cat /etc/managed ~/seed"
    assert caller("run", *flags, "--", "sh", "-c", script).stdout == "the policy'schanged\n"
    assert "would hide the policy's" in caller("run", *flags, "--name=a", "--", "true").stderr
