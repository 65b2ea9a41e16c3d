"""What an archive's entries become, and what a damaged or hostile archive cannot do."""

import gzip
import lzma
import os
import stat
import struct
import subprocess
import tarfile
from pathlib import Path

import images
import pytest
from harness import processes_with, wait_until
from images import (
    MTIME,
    contents,
    entry,
    file,
    folder,
    hard_link,
    imported,
    layout,
    merged,
    refused,
    saved,
    stored,
    symlink,
    tar,
)

NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
NOISE = os.urandom(300_000)


def xattrs(**values):
    return {f"SCHILY.xattr.{name}": value for name, value in values.items()}


def host_id(hutch, guest):
    """The host's user behind one of a sandbox's."""
    identity = hutch.identity
    if not identity.has_range or (identity.uid != 0 and guest == 1000):
        return identity.uid
    base = int((hutch.state / "ids").read_text().split()[3])
    return base + guest - (identity.uid != 0 and guest > 1000)


def test_owners_modes_times_and_links_are_kept(hutch):
    capable = {"security.capability": NET_RAW.decode("latin-1"), "user.note": "kept"}
    source = layout(
        hutch,
        tar(
            folder("tmp", mode=0o1777),
            folder("home", uid=1000, gid=1000, mode=0o700),
            file("home/a", "a", uid=2000, gid=8, mode=0o640),
            hard_link("home/b", "home/a"),
            file("sudo", mode=0o4755),
            file("ping", mode=0o755, pax_headers=xattrs(**capable)),
            file("cafe\u0301", "decomposed"),
            file("\udcff", "not UTF-8"),
            entry("fifo", tarfile.FIFOTYPE),
        ),
    )
    with merged(hutch, imported(hutch, source)) as root:
        modes = {name: (root / name).stat().st_mode & 0o7777 for name in ("tmp", "home/a", "sudo")}
        assert modes == {"tmp": 0o1777, "home/a": 0o640, "sudo": 0o4755}
        for name, guest in ("sudo", 0), ("home", 1000), ("home/a", 2000):
            assert (root / name).stat().st_uid == host_id(hutch, guest)
            assert (root / name).stat().st_mtime == MTIME
        assert (root / "home/a").stat().st_gid == host_id(hutch, 8)
        assert (root / "home/a").samefile(root / "home/b")
        assert os.getxattr(root / "ping", "user.note") == b"kept"
        # The capability holds only for the sandboxes' root, not for the host's.
        held = os.getxattr(root / "ping", "security.capability")
        assert held[4:] == NET_RAW[4:] + struct.pack("<I", host_id(hutch, 0))
        assert (root / "cafe\u0301").read_text() == "decomposed"
        assert (root / "\udcff").read_text() == "not UTF-8"
        assert stat.S_ISFIFO((root / "fifo").stat().st_mode)


def test_what_a_layer_makes_unreadable_is_usable_and_removable(hutch):
    lower = tar(folder("shut", mode=0), file("shut/shadow", "x", mode=0), file("run", mode=0o11))
    row = imported(hutch, layout(hutch, lower, tar(hard_link("shut/again", "shut/shadow"))))
    with merged(hutch, row) as root:
        modes = [(root / name).stat().st_mode & 0o777 for name in ("shut", "shut/again", "run")]
    assert modes == ([0, 0, 0o11] if hutch.identity.has_range else [0o700, 0o400, 0o511])
    assert hutch("template", "rm", "t").returncode == 0
    assert stored(hutch) == []


def test_an_owner_beyond_the_range_becomes_nobody_without_setuid(caller):
    if not caller.identity.has_range:
        pytest.skip("with one id, there are no owners")
    source = saved(caller, tar(file("far", uid=70000, mode=0o4755)))
    assert "65534: 1" in caller("template", "import", "t", source).stderr
    with merged(caller, images.listed(caller)["t:latest"]) as root:
        found = (root / "far").stat()
    assert (found.st_uid, found.st_mode & 0o7777) == (host_id(caller, 65534), 0o755)


LOWER = tar(folder("d"), file("d/old", "old"), folder("d/e"), file("d/e/f", "f"), file("top", "1"))
KEPT = {"d": None, "d/old": "old", "d/e": None, "d/e/f": "f", "top": "1"}
RENEWED = {"d": None, "d/new": "", "top": "1"}
CHANGES = {
    "file": ([file(".wh.top")], {name: KEPT[name] for name in KEPT if name != "top"}),
    "folder": ([file(".wh.d")], {"top": "1"}),
    "opaque": ([folder("d"), file("d/.wh..wh..opq"), file("d/new")], RENEWED),
    "opaque last": ([folder("d"), file("d/new"), file("d/.wh..wh..opq")], RENEWED),
    "removed, then made": ([file(".wh.d"), folder("d"), file("d/new")], RENEWED),
    "removed, then implied": ([file(".wh.d"), file("d/new")], RENEWED),
    "made, then removed": ([folder("d"), file("d/new"), file(".wh.d")], RENEWED),
    "only lower layers": ([file("top", "2"), file(".wh.top")], KEPT | {"top": "2"}),
    "beneath a file": ([file("d", "now"), file("d/.wh.old")], {"d": "now", "top": "1"}),
    "nothing to hide": ([folder("n"), file("n/.wh.none")], KEPT | {"n": None}),
    "in an opaque folder": ([file("d/.wh..wh..opq"), file("d/.wh.old"), file("d/new")], RENEWED),
    "opaque root": ([file(".wh..wh..opq"), file("d/new")], {"d": None, "d/new": ""}),
    "listed twice": ([folder("top"), file("top/x"), file("top", "2")], KEPT | {"top": "2"}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_whiteouts(caller, change):
    entries, expected = CHANGES[change]
    assert contents(caller, imported(caller, layout(caller, LOWER, tar(*entries)))) == expected


def test_a_layer_builds_on_the_folders_links_and_files_of_lower_ones(hutch):
    lower = tar(
        folder("tmp", mode=0o1777, uid=5),
        file("usr/bin/old", "old"),
        file("usr/bin/gone"),
        symlink("bin", "usr/bin"),
        symlink("sbin", "/bin"),
    )
    upper = tar(
        file("tmp/x"),
        file("sbin/sub/new", "new"),
        file("bin/.wh.gone"),
        hard_link("one", "bin/old"),
        hard_link("two", "one"),
    )
    row = imported(hutch, layout(hutch, lower, upper))
    found = contents(hutch, row)
    assert (found["sbin"], found["usr/bin/sub/new"], found["two"]) == ("-> /bin", "new", "old")
    assert "usr/bin/gone" not in found
    with merged(hutch, row) as root:
        tmp = (root / "tmp").stat()
        assert (tmp.st_mode & 0o7777, tmp.st_uid) == (0o1777, host_id(hutch, 5))
        assert len({(root / name).stat().st_ino for name in ("one", "two", "usr/bin/old")}) == 1


def test_a_layer_that_depends_on_lower_ones_is_not_shared_with_other_stacks(caller):
    upper = tar(hard_link("copy", "original"))
    for text in "first", "second":
        source = layout(caller, tar(file("original", text)), upper)
        assert contents(caller, imported(caller, source, name=text))["copy"] == text


def test_a_whiteout_deep_in_many_layers_needs_few_descriptors(caller):
    deep = "d/" * 20
    lower = [tar(file(f"{deep}{number}")) for number in range(12)]
    caller.launcher = ["prlimit", "--nofile=128"]
    found = contents(caller, imported(caller, layout(caller, *lower, tar(file(f"{deep}.wh.0")))))
    assert (f"{deep}0" in found, f"{deep}1" in found) == (False, True)


def test_devices_and_orders_to_overlayfs_are_left_out(caller):
    orders = xattrs(**{"user.overlay.opaque": "y", "trusted.overlay.opaque": "y", "user.a": "b"})
    upper = tar(
        folder("d", pax_headers=orders),
        entry("disk", tarfile.BLKTYPE, devmajor=7),
        entry("null", tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("top", tarfile.CHRTYPE),
    )
    row = imported(caller, layout(caller, LOWER, upper))
    assert contents(caller, row) == KEPT
    tree = caller.state / "templates/layers" / row["layers"][1] / "tree"
    assert os.listxattr(tree / "d") == ["user.a"]


@pytest.fixture
def canary(hutch):
    """A folder that anyone could change, and that must stay as it is."""
    path = hutch.mkdir(hutch.folder / "canary")
    path.chmod(0o777)
    secret = hutch.write(path / "secret", "intact", 0o666)
    before = path.stat().st_ctime_ns, secret.stat().st_ctime_ns
    yield path
    assert list(path.iterdir()) == [secret]
    assert secret.read_text() == "intact"
    assert (path.stat().st_ctime_ns, secret.stat().st_ctime_ns) == before


def test_absolute_names_and_links_stay_within_the_image(hutch, canary):
    inside = str(canary)[1:]
    lower = tar(
        file(f"{canary}/absolute", "1"),
        symlink("out", canary),
        file("out/through", "2"),
        symlink("up", "../../../../canary"),
        file("up/secret", "3"),
        symlink("replaced", canary / "secret"),
        file("replaced", "4"),
        symlink("opened", canary),
        folder("opened", mode=0o700),
    )
    upper = tar(file("out/across", "5"), file("out/.wh.secret"), file("up/.wh..wh..opq"))
    found = contents(hutch, imported(hutch, layout(hutch, lower, upper)))
    assert [found[f"{inside}/{name}"] for name in ("absolute", "through", "across")] == [*"125"]
    assert (found["replaced"], found["opened"], found["canary"]) == ("4", None, None)
    assert "canary/secret" not in found


@pytest.mark.parametrize("hutch", ["caller"], indirect=True)
def test_hostile_entries_are_refused(hutch, canary):
    climb = "../../../../canary"
    lower = tar(symlink("out", canary), symlink("ring", "ring2"), symlink("ring2", "ring"))
    for entries, message in (
        ([file(f"{climb}/secret")], "has '..'"),
        ([file(f"a/../{climb}/new\x1b[2J")], "new\\x1b[2J' has '..'"),
        ([file(f"{climb}/.wh.secret")], "has '..'"),
        ([hard_link("stolen", f"{climb}/secret")], "has '..'"),
        ([hard_link("stolen", canary / "secret")], "not a file of the image"),
        ([hard_link("stolen", "out/secret")], "not a file of the image"),
        ([symlink("own", canary), hard_link("stolen", "own/secret")], "not a file of the image"),
        ([folder("a"), hard_link("b", "a")], "not a file of the image"),
        ([symlink("forged", "\1lower\1out")], "cannot create its entry 'forged'"),
        ([file(".wh...")], "not a valid whiteout"),
        ([file("a/.wh.")], "not a valid whiteout"),
        ([file("a"), file("a/b")], "not a folder"),
        ([symlink("a", "a"), file("a/b")], "loop of symbolic links"),
        ([file("ring/b")], "loop of symbolic links"),
        ([file("a/" * 300 + "b")], "too deep"),
        ([file("a"), hard_link("b", "a", data=b"x", pax_headers={"size": "1"})], "contradict"),
    ):
        text = refused(hutch, layout(hutch, lower, tar(*entries)))
        assert message in text
        assert "layer 2 of 2" in text
    imported(hutch, layout(hutch, lower, tar(file("a/" * 200 + "..b"), file(".wh..a"))))


def test_a_tar_within_a_file_is_not_read_as_entries(caller):
    """The extended header gives the size, and the plain one says that there is no body."""
    inner = tar(file("smuggled"))
    info, _ = file("outer", pax_headers={"size": str(len(inner))})
    source = saved(caller, info.tobuf(tarfile.PAX_FORMAT) + inner + bytes(1024))
    assert contents(caller, imported(caller, source)) == {"outer": inner.decode()}


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


WHOLE = tar(file("a", NOISE), file("b", "b"))
SECOND_HEADER = 512 + -(-len(NOISE) // 512) * 512
DAMAGE = {
    "cut in a file": (lambda: WHOLE[:5000], "tar data is truncated"),
    "cut between files": (lambda: WHOLE[:SECOND_HEADER], "tar data is truncated"),
    "bad header": (lambda: flipped(WHOLE, SECOND_HEADER + 1), "tar data is truncated or corrupt"),
    "cut gzip": (lambda: gzip.compress(WHOLE)[:-4], "gzip data is truncated"),
    "bad gzip": (lambda: flipped(gzip.compress(WHOLE), 9000), "gzip data is corrupt"),
    "cut zstd": (lambda: images.zstd(WHOLE)[:-2], "zstd data is truncated"),
    "bad zstd": (lambda: flipped(images.zstd(WHOLE), 9000), "zstd data is corrupt"),
    "xz": (lambda: lzma.compress(WHOLE, preset=0), "xz -dc"),
    "text": (lambda: b"FROM scratch\n" * 100, "not a tar archive"),
    "empty": (lambda: b"", "truncated"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tarball_is_refused(caller, damage):
    make, message = DAMAGE[damage]
    assert message in refused(caller, saved(caller, make()))


def test_the_same_tarball_is_one_layer_however_it_is_compressed(caller):
    in_members = gzip.compress(WHOLE[:777]) + gzip.compress(WHOLE[777:]) + bytes(100)
    skipped = struct.pack("<II", 0x184D2A50, 2) + b"--"
    in_frames = skipped + images.zstd(WHOLE[:777]) + images.zstd(WHOLE[777:]) + skipped
    for number, data in enumerate((WHOLE, gzip.compress(WHOLE), in_members, in_frames)):
        imported(caller, saved(caller, data), name=f"t{number}")
    [layer] = stored(caller, "layers")
    assert (layer / "tree/a").read_bytes() == NOISE


def test_size_and_count_are_capped(caller, tmp_path):
    zeros = tar(file("zeros", bytes(3 << 20)))
    with (tmp_path / "holes").open("wb") as out:
        out.truncate(3 << 20)
    holes = subprocess.check_output(["tar", "-cS", "-C", tmp_path, "holes"])
    halves = [tar(file(name, bytes(3 << 19))) for name in "ab"]
    for source in (
        saved(caller, gzip.compress(zeros)),
        saved(caller, holes),
        layout(caller, *halves),
    ):
        assert "more than 2M; --max-size" in refused(caller, source, "--max-size=2M")
        imported(caller, source, "--max-size=3M")
    padded = saved(caller, gzip.compress(tar(file("a")) + bytes(8 << 20)))
    assert "--max-size" in refused(caller, padded, "--max-size=2M", "--max-files=10")

    many = saved(caller, tar(*(file(f"implied-{number}/a") for number in range(10))))
    assert "more than 19 files; --max-files" in refused(caller, many, "--max-files=19")
    imported(caller, many, "--max-files=20")


def test_the_unpacker_has_nothing_but_its_destination(hutch):
    if os.getuid() != 0:
        pytest.skip("only root can look into it")
    arguments = "template", "import", "t", "-"
    with hutch.start(*arguments, stdin=subprocess.PIPE, text=False, env={"TOKEN": "x"}) as process:
        whole = tar(file("marker"), file("rest", NOISE))
        process.stdin.write(whole[:-50_000])
        process.stdin.flush()
        [marker] = wait_until(lambda: list(hutch.state.glob("*/work/*/tree/marker")), "it unpacks")
        inside = [
            proc
            for pid in processes_with(str(hutch.prefix / "libexec/hutch/hutch-unpacker"))
            if (proc := Path(f"/proc/{pid}")).joinpath("root").samefile(marker.parent)
            and "Seccomp:\t2" in (proc / "status").read_text()
        ]
        assert len(inside) == 2
        for proc in inside:
            assert len((proc / "mountinfo").read_text().splitlines()) == 1
            assert (proc / "environ").read_bytes() == b""
            assert "NoNewPrivs:\t1" in (proc / "status").read_text()
            assert "CapEff:\t000000008000001b" in (proc / "status").read_text()
            for kind in "user", "mnt", "net", "pid", "ipc":
                assert (proc / "ns" / kind).readlink() != Path("/proc/self/ns", kind).readlink()
            folders = [fd for fd in (proc / "fd").iterdir() if fd.is_dir()]
            assert all(fd.readlink() == Path("/") for fd in folders)
        process.communicate(whole[-50_000:])
    assert process.returncode == 0


def test_folders_that_lower_links_call_for_are_bounded(caller):
    def image(count):
        links = [symlink(f"l{number}", f"/t{number}" + "/d" * 199) for number in range(count)]
        return layout(caller, tar(*links), tar(*(file(f"l{n}/x", b"x") for n in range(count))))

    assert "quota" in refused(caller, image(6))
    imported(caller, image(2))


def test_compressed_data_that_stands_for_nothing_is_capped(caller):
    packed = gzip.compress(tar(file("a")))
    skipped = struct.pack("<II", 0x184D2A50, 33 << 20) + bytes(33 << 20)
    for data in packed + bytes(33 << 20), skipped + images.zstd(tar(file("a"))):
        assert "stand for nothing" in refused(caller, saved(caller, data))
    imported(caller, saved(caller, packed + bytes(1 << 20)))
    imported(caller, saved(caller, gzip.compress(tar(file("a", bytes(33 << 20))), 0)))
