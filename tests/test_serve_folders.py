"""Entries, listings, making, moving and removing, and watches."""

import asyncio
import datetime
import json
from pathlib import Path

import e2b
import pytest
import serving
from e2b import AsyncSandbox, FileType, Sandbox
from harness import wait_until
from levels import at_every_level, needs_attributes, not_at, process_only
from serving import STREAM_TYPE, Wire, access, as_caller, encode_request, frame, output

sandbox = serving.sandbox

RPC = "/filesystem.Filesystem/"


def python(sandbox, code):
    return output(sandbox, f"python3 - <<'E'\nimport os\n{code}\nE")


def changes(watcher):
    return [(event.type.name, event.name) for event in watcher.get_new_events()]


@at_every_level
def test_an_entry_describes_a_file_a_folder_and_links(sandbox):
    sandbox.commands.run(
        "mkdir -m 750 d; printf abc > d/f; touch -d @1000000000.25 d/f;"
        "ln -s d/f link; ln -s nowhere broken"
    )
    file, folder, link, broken = map(sandbox.files.get_info, ("d/f", "~/d/", "link", "broken"))
    assert (file.name, file.path, file.type, file.size) == ("f", "/home/user/d/f", FileType.FILE, 3)
    assert (file.owner, file.group, file.symlink_target) == ("user", "user", None)
    assert file.modified_time == datetime.datetime.fromtimestamp(1000000000.25, datetime.UTC)
    assert (folder.type, folder.mode, folder.permissions) == (FileType.DIR, 0o750, "drwxr-x---")
    assert (link.type, link.symlink_target_type) == (FileType.SYMLINK, FileType.FILE)
    assert (link.path, link.symlink_target) == ("/home/user/link", "/home/user/d/f")
    assert (broken.type, broken.symlink_target) == (FileType.SYMLINK, "nowhere")
    assert not sandbox.files.exists("absent")


def test_a_folder_is_made_with_its_parents_once(sandbox):
    assert sandbox.files.make_dir("a/b/c")
    assert not sandbox.files.make_dir("a/b/c")
    assert output(sandbox, "stat -c %U:%a a a/b/c").split() == ["user:755"] * 2
    sandbox.files.write("file", "")
    with pytest.raises(e2b.InvalidArgumentException, match="Not a directory"):
        sandbox.files.make_dir("file")


@as_caller
def test_a_listing_is_depth_first_in_name_order_and_enters_no_link(sandbox):
    sandbox.commands.run(
        "mkdir -p t/b/y/deep t/a; touch t/b/x t/c $'t/\\xff'; ln -s .. t/up; mkfifo t/a/fifo;"
        "ln -s t via"
    )

    def listed(path, depth):
        return [e.path.removeprefix("/home/user/") for e in sandbox.files.list(path, depth=depth)]

    assert listed("t", 1) == ["t/a", "t/b", "t/c", "t/up", "t/\ufffd"]
    assert listed("via", 2)[:5] == ["via/a", "via/b", "via/b/x", "via/b/y", "via/c"]
    assert len(listed("t", 1000)) == 8
    assert "/usr/bin" in listed("/", 2)
    sandbox.commands.run("mkdir -p $(printf 'd/%.0s' {1..129})")
    assert len(listed("d", 128)) == 128
    with pytest.raises(e2b.InvalidArgumentException, match="too deep"):
        listed("d", 129)
    with pytest.raises(e2b.InvalidArgumentException, match="Not a directory"):
        sandbox.files.list("t/c")
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.files.list("absent")


@as_caller
def test_a_large_listing_that_nobody_reads_holds_up_nothing(server, sandbox):
    python(
        sandbox, "os.mkdir('/dev/shm/d')\nfor i in range(30000): os.mknod(f'/dev/shm/d/{i:0200}')"
    )
    headers = access(server, sandbox) | {"Content-Type": "application/json"}
    with Wire(server) as wire:
        wire.send(encode_request("POST", RPC + "ListDir", headers, b'{"path": "/dev/shm/d"}'))
        assert wire.head()[0] == 200
        assert output(sandbox, "echo alive") == "alive"
        entries = json.loads(b"".join(wire.chunks()))["entries"]
    assert [int(entry["name"]) for entry in entries] == list(range(30000))
    sandbox.files.remove("/dev/shm/d")
    assert sandbox.files.list("/dev/shm") == []


@at_every_level
def test_a_removal_takes_a_whole_tree_and_nothing_that_it_links_to(sandbox, level):
    sandbox.files.write("kept/file", "intact")
    sandbox.commands.run("mkdir -p t/$(printf 'd/%.0s' {1..300}); ln -s ~/kept t/d/link")
    sandbox.commands.run("ln -s kept link; chmod 0 t/d/d")
    for path in "t", "link", "absent", "absent/below":
        sandbox.files.remove(path)
    assert output(sandbox, "ls; cat kept/file").split() == ["kept", "intact"]
    with pytest.raises(e2b.InvalidArgumentException, match="name the path"):
        sandbox.files.remove("")
    cause = "Permission denied" if level.node else "mount point|Read-only"
    with pytest.raises(e2b.SandboxException, match=cause):
        sandbox.files.remove("/dev/shm")


@at_every_level
def test_a_move_makes_parents_and_crosses_mounts(sandbox):
    sandbox.files.write("t/sub/file", "contents")
    sandbox.commands.run("chmod 640 t/sub/file; ln -s sub/file t/link; mkfifo -m 666 t/fifo")
    sandbox.commands.run("ln t/sub/file t/twin; touch -d @1234.5 t/sub/file t/twin")
    # gVisor may count two links to a FIFO.
    survey = "cd {} && find . -printf '\\n%p %y %u %m %T@ %l' ! -type p -printf ' %n' | sort"
    assert sandbox.files.rename("t", "new/parent/t").path == "/home/user/new/parent/t"
    before_crossing = output(sandbox, survey.format("new/parent/t"))
    assert len(before_crossing.splitlines()) == 6
    assert sandbox.files.rename("new/parent/t", "/dev/shm/t").type == FileType.DIR
    assert output(sandbox, survey.format("/dev/shm/t")) == before_crossing
    assert output(sandbox, "cat /dev/shm/t/link; ls -A new/parent") == "contents"


@needs_attributes
def test_a_folder_of_the_template_can_be_moved(sandbox):
    sandbox.files.write("/code/file", "moved", metadata={"key": "value"})
    sandbox.files.rename("/code", "/tmp/code")
    assert sandbox.files.get_info("/tmp/code/file").metadata == {"key": "value"}
    assert sandbox.files.read("/tmp/code/file") == "moved"
    assert not sandbox.files.exists("/code")


@as_caller
@not_at("gvisor", "it does not say beforehand what is read-only, so a copy may be left")
def test_a_move_that_fails_changes_nothing(sandbox):
    sandbox.files.write_files([{"path": p, "data": "x"} for p in ("a/f", "b/f", "/dev/shm/b/f")])
    for source, destination, cause in [
        ("absent", "new/name", "No such file"),
        ("a", "b", "not empty"),
        ("a", "/dev/shm/b", "not empty"),
        ("a", "a/inside", "Invalid argument"),
        ("/usr/bin/env", "env", "Read-only"),
        ("/dev/shm", "elsewhere", "mount point|Read-only"),
    ]:
        with pytest.raises(e2b.SandboxException, match=cause):
            sandbox.files.rename(source, destination)
    assert output(sandbox, "find a* b* n* e* /dev/shm -type f 2>&1 | grep -v find:").split() == [
        "a/f",
        "b/f",
        "/dev/shm/b/f",
    ]


@as_caller
def test_a_malformed_call_is_refused_by_name(server, sandbox):
    for call, body, cause in [
        ("Stat", {"path": 1}, "path must be a string"),
        ("Stat", {"path": "a\0b"}, "without NUL"),
        ("Stat", {"path": "a/" * 3000}, "shorter than 4096"),
        ("Stat", {"path": ".", "follow": True}, "no option 'follow'"),
        ("ListDir", {"path": ".", "depth": -1}, "depth"),
        ("Move", {"source": "a"}, "destination"),
        ("CreateWatcher", {"path": ".", "recursive": "yes"}, "true or false"),
    ]:
        status, answer = server.request("POST", RPC + call, body, access(server, sandbox))
        assert (status, answer["code"], cause in answer["message"]) == (
            400,
            "invalid_argument",
            True,
        )
    body = {"path": ".", "include_entry": True}
    assert server.request("POST", RPC + "CreateWatcher", body, access(server, sandbox))[0] == 200


@at_every_level
def test_a_polled_watcher_reports_each_kind_of_change(sandbox):
    sandbox.files.make_dir("w/below")
    watcher = sandbox.files.watch_dir("w", include_entry=True)
    sandbox.files.write("w/file", "abc")
    events = watcher.get_new_events()
    assert [event.type.name for event in events] == ["CREATE", "CHMOD", "WRITE"]
    assert (events[-1].entry.path, events[-1].entry.size) == ("/home/user/w/file", 3)
    sandbox.commands.run("touch w/below/unseen; mv w/file w/new; rm -r w/new w/below w")
    assert changes(watcher) == [
        ("RENAME", "file"),
        ("CREATE", "new"),
        ("REMOVE", "new"),
        ("REMOVE", "below"),
        ("REMOVE", "."),
    ]
    assert changes(watcher) == []
    watcher.stop()


@as_caller
def test_a_recursive_watcher_misses_nothing_in_new_and_moved_folders(sandbox):
    sandbox.files.make_dir("w/old/sub")
    watcher, twin = (sandbox.files.watch_dir("w", recursive=True) for _ in range(2))
    twin.stop()
    python(sandbox, "for i in range(200): os.makedirs(f'w/{i}/a/b'); os.mknod(f'w/{i}/a/b/f')")
    wanted, seen = {("CREATE", f"{i}/a/b/f") for i in range(200)}, set()
    wait_until(lambda: seen.update(changes(watcher)) or wanted <= seen, "all are reported")
    sandbox.commands.run("mv w/old w/new; mv w/0 outside")
    wait_until(lambda: ("CREATE", "new/sub") in changes(watcher), "the move is reported")
    sandbox.commands.run("mkdir outside/a/unseen w/new/sub/seen")
    assert changes(watcher) == [("CREATE", "new/sub/seen")]


@as_caller
@not_at("gvisor", "its inotify drops no event")
def test_changes_that_were_missed_are_an_error(sandbox):
    sandbox.files.make_dir("/dev/shm/w")
    watcher = sandbox.files.watch_dir("/dev/shm/w")
    # More than the watcher and the kernel's queue hold together, however slowly that is read.
    python(sandbox, "for i in range(30000): os.mknod(f'/dev/shm/w/{i:0200}')")
    seen = []

    def collect():
        for _ in range(100):
            seen.extend(int(name) for _, name in changes(watcher))

    with pytest.raises(e2b.SandboxException, match="missed"):
        collect()
    assert seen == list(range(len(seen)))
    assert len(seen) > 5000
    watcher.stop()


@as_caller
def test_what_cannot_be_watched_is_refused(sandbox):
    for path, cause in (
        ("absent", "No such"),
        ("/etc/hostname", "Not a dir"),
        ("/proc", "reports no"),
    ):
        with pytest.raises(e2b.SandboxException, match=cause):
            sandbox.files.watch_dir(path)
    sandbox.files.make_dir("/dev/shm/w")
    python(sandbox, "for i in range(16384): os.mkdir(f'/dev/shm/w/{i}')")
    with pytest.raises(e2b.SandboxException, match=r"16384 folders|no inotify watch"):
        sandbox.files.watch_dir("/dev/shm/w", recursive=True)
    sandbox.files.watch_dir("/dev/shm/w").stop()


@as_caller
def test_watchers_are_capped_and_share_one_inotify_instance(server, sandbox):
    headers = access(server, sandbox)
    made = [server.request("POST", RPC + "CreateWatcher", {}, headers) for _ in range(129)]
    assert [status for status, _ in made] == [200] * 128 + [429]
    assert server.request("POST", RPC + "RemoveWatcher", made[0][1], headers)[0] == 200
    assert server.request("POST", RPC + "GetWatcherEvents", made[0][1], headers)[0] == 404
    assert server.request("POST", RPC + "CreateWatcher", {}, headers)[0] == 200


@process_only("a kernel of its own has its own budget")
def test_a_sandbox_gets_at_most_a_quarter_of_the_hosts_inotify_budget(sandbox):
    for kind, most in ("instances", 32), ("watches", 65536):
        of_host = int(Path(f"/proc/sys/fs/inotify/max_user_{kind}").read_text())
        own = int(output(sandbox, f"cat /proc/sys/user/max_inotify_{kind}"))
        assert own == min(of_host // 4, most)


@as_caller
def test_a_streamed_watch_keeps_alive_and_ends_at_its_timeout(server, sandbox):
    timing = {"Keepalive-Ping-Interval": "1", "Connect-Timeout-Ms": "2500"}
    headers = access(server, sandbox) | STREAM_TYPE | timing
    first, *between, last = serving.unframe(
        server.request("POST", RPC + "WatchDir", frame({"path": "."}), headers)[1]
    )
    assert (first, between[0]) == ({"start": {}}, {"keepalive": {}})
    assert last["error"]["code"] == "deadline_exceeded"


@as_caller
@needs_attributes
def test_the_async_sdk_does_it_all(server):
    async def scenario():
        async with await AsyncSandbox.create() as box:
            events = asyncio.Queue()
            assert await box.files.make_dir("w")
            watch = await box.files.watch_dir(
                "w", events.put_nowait, recursive=True, include_entry=True
            )
            await box.files.write("w/new/file", "abc", gzip=True, metadata={"k": "v"})
            while (event := await asyncio.wait_for(events.get(), 20)).type.name != "WRITE":
                pass
            assert (event.name, event.entry.metadata) == ("new/file", {"k": "v"})
            await watch.stop()
            await box.files.rename("w/new/file", "w/file")
            assert [entry.name for entry in await box.files.list("w")] == ["file", "new"]
            assert await box.files.read("w/file") == "abc"
            await box.files.remove("w")
            assert not await box.files.exists("w")

    asyncio.run(scenario())


@as_caller
def test_a_polled_watcher_outlasts_a_pause(sandbox):
    watcher = sandbox.files.watch_dir(".")
    sandbox.files.make_dir("before")
    sandbox.pause()
    sandbox.connect()
    sandbox.files.make_dir("after")
    assert [name for kind, name in changes(watcher) if kind == "CREATE"] == ["before", "after"]


def test_a_polled_watcher_outlasts_the_server(caller, point_sdk):
    with caller.serve() as first:
        point_sdk(first)
        box = Sandbox.create()
        headers = access(first, box)
        _, watcher = first.request("POST", RPC + "CreateWatcher", {}, headers)
        box.commands.run("mkdir before")
        first.process.kill()
        first.process.wait()
    with caller.serve() as second:
        _, answer = second.request("POST", RPC + "GetWatcherEvents", watcher, headers)
        assert second.request("DELETE", f"/sandboxes/{box.sandbox_id}")[0] == 204
    assert answer == {"events": [{"name": "before", "type": "EVENT_TYPE_CREATE"}]}
