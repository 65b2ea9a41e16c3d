"""A microVM's shared files, with the daemon and its server on this host's own FUSE."""

import contextlib
import errno
import fcntl
import mmap
import os
import shutil
import socket
import stat
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from harness import wait_until

pytestmark = pytest.mark.skipif(
    os.getuid() != 0 or not os.path.exists("/dev/fuse"), reason="needs root and /dev/fuse"
)


class Pair:
    """`outside` is what is served, and `inside` where it appears."""

    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.outside = folder / "source"
        self.inside = Path(f"/proc/{process.pid}/root{folder}/target")
        assert process.stdout.readline() == b"ready\n"

    def restore(self):
        self.process.stdin.write(b"r")
        assert self.process.stdout.readline() == b"ready\n"

    def sh(self, script, user=0):
        enter = ["nsenter", f"-t{self.process.pid}", "-m", f"-S{user}", f"-G{user}"]
        script = f"cd {self.folder}; {script}"
        return subprocess.run(
            [*enter, "sh", "-ec", script], capture_output=True, text=True, timeout=60, check=False
        )

    def overlay(self):
        options = "lowerdir=target,upperdir=layer/upper,workdir=layer/work"
        made = self.sh(
            "mkdir layer root; mount -t tmpfs layer layer; mkdir layer/upper layer/work;"
            f"mount -t overlay root -o {options} root"
        )
        assert made.returncode == 0, made.stderr
        return self.inside.with_name("root")


@pytest.fixture
def pair(build, workspace):
    with contextlib.ExitStack() as stack:

        def start(mode):
            folder = Path(tempfile.mkdtemp(dir=workspace))
            folder.chmod(0o755)
            script = (
                "mkdir -p source/proc target; mount -t proc proc source/proc;"
                # The daemon must never drop this host's caches.
                'mount -t tmpfs none /proc/sys/vm; exec "$@"'
            )
            program = [build / "tests/share-pair", mode, folder / "source", "target"]
            process = subprocess.Popen(
                ["unshare", "-m", "sh", "-ec", script, "-", *program],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
            )
            return Pair(folder, stack.enter_context(process))

        yield start


def fails(code, call, *args):
    with pytest.raises(OSError) as caught:
        call(*args)
    return caught.value.errno == code


@pytest.mark.parametrize("mode", ["live", "view"])
def test_a_tree_is_copied_changed_and_removed(pair, mode):
    share = pair(mode)
    source = Path(os.__file__).with_name("email")
    done = share.sh(
        f"cp -a {source} target/a; mv target/a target/b; diff -r {source} target/b; cd target;"
        "head -c 3000000 /dev/urandom >../big; cp ../big .; cmp big ../source/big; cmp big ../big;"
        "ln big hard; ln -s big soft; stat -c %h big; truncate -s 5 hard; stat -Lc %s soft;"
        "chmod 640 big; touch -d @1234 big; stat -c %a:%Y ../source/big; fallocate -l 9000 room;"
        "mkdir many; seq -f ../source/many/%g 2100 | xargs touch; ls many | wc -l;"
        "sync . big; rm -r b ../source/many"
    )
    assert (done.stdout.split(), done.stderr) == (["2", "5", "640:1234", "2100"], "")
    assert sorted(os.listdir(share.outside)) == ["big", "hard", "proc", "room", "soft"]
    assert os.statvfs(share.inside).f_blocks == os.statvfs(share.outside).f_blocks


@pytest.mark.parametrize("mode", ["live", "view"])
def test_an_open_file_outlives_its_name(pair, mode):
    share = pair(mode)
    for name in "removed", "replaced", "other":
        (share.outside / name).write_text(name)
    with (
        open(share.inside / "removed") as removed,
        open(share.inside / "replaced", "r+") as replaced,
    ):
        os.unlink(share.inside / "removed")
        os.rename(share.inside / "other", share.inside / "replaced")
        os.ftruncate(replaced.fileno(), 3)
        assert (removed.read(), replaced.read()) == ("removed", "rep")
        assert os.fstat(removed.fileno()).st_nlink == 0
    assert (share.inside / "replaced").read_text() == "other"


@pytest.mark.parametrize("mode", ["live", "view"])
def test_a_pipe_or_folder_in_use_outlives_its_name(pair, mode):
    done = pair(mode).sh(
        "cd target; mkfifo pipe; exec 3<>pipe; rm pipe; echo through >&3; head -n1 <&3;"
        "stat -c %F:%h - <&3; mkdir gone; cd gone; rmdir ../gone; stat -c %F:%h ."
    )
    assert (done.stdout.split(), done.stderr) == (["through", "fifo:0", "directory:0"], "")


def test_a_write_that_finds_no_room_fails_at_once(pair):
    share = pair("live")
    share.sh("mkdir source/small; mount -t tmpfs -o size=64k small source/small")
    with open(share.inside / "small/file", "wb", buffering=0) as file:
        assert file.write(bytes(100_000)) == 65536
        assert fails(errno.ENOSPC, file.write, b"more")


def test_mappings_locks_pipes_and_sockets_work(pair):
    share = pair("live")
    path = share.inside / "file"
    path.write_bytes(bytes(8192))
    with open(path, "r+b") as first, open(path) as second:
        with mmap.mmap(first.fileno(), 0) as mapped:
            mapped[5000:5002] = b"hi"
        fcntl.flock(first, fcntl.LOCK_EX)
        assert fails(errno.EAGAIN, fcntl.flock, second, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert (share.outside / "file").read_bytes()[5000:5002] == b"hi"

    assert share.sh("cd target; mkfifo pipe; echo through >pipe & cat pipe").stdout == "through\n"
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind(str(share.inside / "s"))
        listener.listen()
        client.connect(str(share.inside / "s"))


def test_opening_and_listing_see_the_hosts_changes_at_once(pair):
    share = pair("live")
    outside, inside = share.outside / "file", share.inside / "file"
    assert not inside.exists()
    outside.write_text("one")
    assert inside.read_text() == "one"
    outside.write_text("a longer one")
    assert inside.read_text() == "a longer one"
    (share.outside / "draft").write_text("replaced")
    os.rename(share.outside / "draft", outside)
    assert inside.read_text() == "replaced"
    with open(inside, "a") as guests, open(outside, "a") as hosts:
        print("-host", end="", file=hosts, flush=True)
        print("-guest", end="", file=guests, flush=True)
    assert inside.read_text() == "replaced-host-guest"
    outside.unlink()
    assert os.listdir(share.inside) == ["proc"]
    inside.write_text("again")
    outside.chmod(0o600)
    wait_until(lambda: stat.S_IMODE(inside.stat().st_mode) == 0o600, "the new mode")


def test_a_change_is_seen_even_if_it_keeps_the_size_and_time(pair):
    share = pair("live")
    outside = share.outside / "file"
    for text in "one", "two":
        outside.write_text(text)
        os.utime(outside, (1234, 1234))
        wait_until(lambda: time.time() - outside.stat().st_ctime > 0.2, "it may be cached")
        assert (share.inside / "file").read_text() == text


def test_a_folder_that_the_host_replaces_is_another(pair):
    share = pair("live")
    for name in "moved", "removed":
        (share.outside / name).mkdir()
        assert (share.inside / name).is_dir()
    os.rename(share.outside / "moved", share.outside / "old")
    (share.outside / "moved").mkdir()
    (share.outside / "removed").rmdir()
    (share.outside / "removed").touch()
    wait_until(lambda: share.sh(": >target/removed").returncode == 0, "it is a file")
    wait_until(lambda: not os.path.samefile(share.inside / "moved", share.inside / "old"), "two")


def test_files_belong_to_whoever_made_them(pair):
    share = pair("live")
    share.sh("mkdir -m 777 target/open; mkdir target/closed")
    done = share.sh(
        "cd target/open; touch file; mkdir folder; ln -s a link; touch ../closed/a", 1000
    )
    assert "Permission denied" in done.stderr
    share.sh("touch target/open/roots")
    owners = {path.name: path.lstat().st_uid for path in (share.outside / "open").iterdir()}
    assert owners == {"file": 1000, "folder": 1000, "link": 1000, "roots": 0}


def test_no_setuid_file_or_device_is_made_and_none_of_proc_is_shown(pair):
    share = pair("live")
    path = share.inside / "program"
    assert fails(errno.EPERM, os.open, path, os.O_CREAT, 0o4755)
    assert fails(errno.EPERM, os.mknod, path, stat.S_IFREG | 0o2755)
    assert fails(errno.EPERM, os.mknod, path, stat.S_IFCHR | 0o666, os.makedev(1, 3))
    path.touch(0o755)
    assert fails(errno.EPERM, os.chmod, path, 0o4755)
    (share.outside / "program").chmod(0o4755)
    path.write_text("changed")
    assert stat.S_IMODE((share.outside / "program").stat().st_mode) == 0o755

    os.mknod(share.outside / "null", stat.S_IFCHR | 0o666, os.makedev(1, 3))
    assert sorted(os.listdir(share.inside)) == ["proc", "program"]
    assert os.listdir(share.inside / "proc") == []
    assert not (share.inside / "null").exists() and not (share.inside / "proc/1").exists()


def test_open_files_go_on_with_another_server(pair):
    share = pair("live")
    (share.inside / "a").mkdir()
    kept, lost = (
        os.open(share.inside / name, os.O_CREAT | os.O_RDWR) for name in ("a/kept", "lost")
    )
    os.write(kept, b"before ")
    os.rename(share.inside / "a", share.inside / "b")
    os.unlink(share.inside / "lost")
    share.restore()
    os.write(kept, b"after")
    assert fails(errno.ESTALE, os.write, lost, b"nowhere")
    os.close(kept)
    os.close(lost)
    assert (share.outside / "b/kept").read_text() == "before after"


def test_a_template_is_an_overlays_lower_half(pair):
    share = pair("template")
    shutil.copy("/usr/bin/id", share.outside)
    (share.outside / "id").chmod(0o4755)
    (share.outside / "folder").mkdir()
    (share.outside / "folder/file").write_text("lower\n")
    os.link(share.outside / "folder/file", share.outside / "hard")
    (share.outside / "soft").symlink_to("folder/file")
    root = share.overlay()

    assert share.sh("root/id -u", 1000).stdout == "0\n"
    assert os.path.samefile(root / "hard", root / "soft")
    assert fails(errno.EROFS, (share.inside / "new").touch)
    done = share.sh("cd root; echo upper >>soft; mv folder moved; cat moved/file; rm id; ls")
    assert done.stdout.split() == ["lower", "upper", "hard", "moved", "proc", "soft"], done.stderr
    assert (share.outside / "folder/file").read_text() == "lower\n"


def test_a_restored_guest_forgets_just_what_has_changed_in_its_template(pair):
    share = pair("template")
    etc = share.outside / "etc"
    etc.mkdir()
    for name in "same", "changed":
        (etc / name).write_text("old")
    root = share.overlay() / "etc"

    def contents():
        return {path.name: path.read_text() for path in root.iterdir()}

    assert contents() == {"same": "old", "changed": "old"}
    (etc / "changed").write_text("newer")
    assert (root / "changed").read_text() == "old"
    # By its size and time this is as it was, so its old contents show that the cache was kept.
    times = (etc / "same").stat()
    (etc / "same").write_text("new")
    os.utime(etc / "same", ns=(times.st_atime_ns, times.st_mtime_ns))
    share.restore()
    assert contents() == {"same": "old", "changed": "newer"}


def test_a_program_that_the_host_upgrades_is_never_run_in_two_versions(pair):
    share = pair("template")
    program = share.outside / "library.so"
    program.write_bytes(b"1" * 2**22)

    def upgrade(version):
        (share.outside / "draft").write_bytes(version * 2**22)
        os.rename(share.outside / "draft", program)

    def close(thing):
        with contextlib.suppress(OSError):  # the daemon has gone by then
            thing.close()

    with contextlib.ExitStack() as stack:
        file = (share.overlay() / program.name).open("rb")
        stack.callback(close, file)
        mapped = stack.enter_context(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ))
        assert mapped[0] == ord("1")
        share.restore()
        upgrade(b"2")
        assert os.pread(file.fileno(), 1, 2**22 - 1) == b"1"
        share.process.stdin.write(b"r")
        assert share.process.wait(30) == 1
