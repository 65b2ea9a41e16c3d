"""Forks and snapshots."""

import e2b
import pytest
import tiny_images as images
from e2b_code_interpreter import Sandbox
from harness import wait_until
from lasting import BOOT_ID, daemon, files_only, fork_files, log_of, ticks_of
from levels import not_at
from serving import MIB, START, STREAM_TYPE, access, as_caller, layers, output, start_request
from tiny_images import busybox, store, stored_layers, text

ODDITIES = """
set -e; mkdir -p tree/locked tree/deep/er; cd tree
echo shared > one; ln one deep/er/two; ln -s /etc/shadow link; ln -s ../../../../../.. up
mkfifo fifo; truncate -s 300M sparse; echo end >> sparse
echo secret > locked/file; chmod 0 locked/file locked; touch -d 2001-02-03 one
python3 -c 'import os; os.setxattr("one", "user.note", b"kept")'
"""
DESCRIBE = """
cd tree; stat -c '%n %F %a %u %g %h %s %b %y' one deep/er/two link up fifo sparse locked
readlink link up; tail -c 4 sparse; test one -ef deep/er/two && echo linked
python3 -c 'import os; print(os.getxattr("one", "user.note"))'
"""


@not_at("gvisor", "its FIFOs exist only in its memory, and it shows no holes")
def test_a_fork_has_every_kind_of_file_as_it_was_and_goes_its_own_way(server):
    with Sandbox.create(envs={"KEPT": "yes"}, metadata={"a": "b"}) as source:
        source.commands.run(ODDITIES)
        source.commands.run("rm /etc/hostname; echo root > /code/root", user="root")
        expected = output(source, DESCRIBE)
        assert expected.endswith("end\nlinked\nb'kept'")
        first, second = fork_files(source, 2)
        with first, second:
            assert output(first, DESCRIBE) == output(second, DESCRIBE) == expected
            assert not first.files.exists("/etc/hostname")
            owner = "stat -c %U /code/root; echo $KEPT"
            assert output(first, owner) == output(source, owner)
            assert first.get_info().metadata == {"a": "b"}
            first.commands.run("echo changed > tree/one")
            assert [output(each, "cat tree/one") for each in (source, second)] == ["shared"] * 2
            assert "files only" in log_of(server, first)


@as_caller
def test_clones_share_no_token_identity_or_seed(server):
    seed = "/var/lib/systemd/random-seed"
    with Sandbox.create() as source:
        plant = f"mkdir -p $(dirname {seed}); echo same | tee {seed} /etc/machine-id"
        source.commands.run(plant, user="root")
        snapshot = source.create_snapshot()
        with source.fork()[0] as fork, Sandbox.create(snapshot.snapshot_id) as restored:
            everyone = source, fork, restored
            for script in f"cat {seed}", "cat /etc/machine-id", BOOT_ID, "echo $E2B_SANDBOX_ID":
                assert len({output(each, script, user="root") for each in everyone}) == 3
            assert len({each.traffic_access_token for each in everyone}) == 3
            token = {"X-Access-Token": access(server, source)["X-Access-Token"]}
            for each in everyone:
                headers = access(server, each) | STREAM_TYPE | token
                status, _ = server.request("POST", START, start_request("true"), headers)
                assert status == (200 if each is source else 401)
        assert Sandbox.delete_snapshot(snapshot.snapshot_id)


@as_caller
def test_a_copy_is_of_one_moment_and_the_source_goes_on(server):
    count = "while [ $SECONDS -lt 60 ]; do for d in {a..t}; do echo >> $d/lines; done; done"
    with Sandbox.create() as source:
        source.commands.run(
            "for d in {a..t}; do mkdir $d; head -c 2M /dev/zero > $d/pad; : > $d/lines; done"
        )
        writer = daemon(source, count)
        waiting = source.commands.run(
            "until [ -e go ]; do sleep 0.05; done; echo on", background=True
        )
        with fork_files(source)[0] as fork:
            counts = output(fork, "for d in {a..t}; do wc -l < $d/lines; done").split()
            assert len(set(counts)) <= 2
            assert fork.commands.list() == []
        ticks = ticks_of(writer)
        wait_until(lambda: ticks_of(writer) > ticks, "the source runs again")
        source.files.write("go", "")
        assert waiting.wait().stdout == "on\n"


def test_a_snapshot_outlives_its_source_until_it_is_deleted(server):
    with Sandbox.create(envs={"KEPT": "yes"}) as source:
        source.files.write("file", "first")
        unnamed = source.create_snapshot()
        source.create_snapshot(name="mine")
        source.files.write("file", "second")
        source.pause()
        named = source.create_snapshot(name="mine")
    assert named.names == [named.snapshot_id]
    for name, contents in (unnamed.snapshot_id, "first"), ("mine", "second"):
        with Sandbox.create(name) as restored:
            assert output(restored, "cat file; echo $KEPT") == f"{contents}yes"

    pages = Sandbox.list_snapshots(sandbox_id=source.sandbox_id, limit=1)
    assert [pages.next_items(), pages.next_items(), pages.has_next] == [[named], [unnamed], False]
    assert Sandbox.list_snapshots(name="mine").next_items() == [named]
    assert Sandbox.list_snapshots(name="other").next_items() == []

    with Sandbox.create(named.snapshot_id) as restored:
        for snapshot in named, unnamed:
            assert [Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in "12"] == [True, False]
        assert restored.files.read("file") == "second"
    with pytest.raises(e2b.SandboxException, match="not found"):
        Sandbox.create("mine")
    wait_until(lambda: not layers(server.hutch), "their files are removed")


@as_caller
@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("snapshots", {"memory": True}, 400, "'microvm'"),
        ("snapshots", {"name": "../up"}, 400, "NAME or NAME:TAG"),
        ("snapshots", {"name": "base"}, 409, "name of a template"),
        ("fork", {"memory": True}, 400, "'microvm'"),
        ("fork", {"count": 21}, 400, "from 1 to 20"),
        ("fork", {"timeout": 300_000_000}, 400, "timeout limit"),
    ],
)
def test_what_cannot_be_copied_is_refused(server, level, path, body, status, cause):
    if level.has_kernel and "memory" in body:
        pytest.skip("memory can be copied here")
    with Sandbox.create() as sandbox:
        answer = server.request("POST", f"/sandboxes/{sandbox.sandbox_id}/{path}", body)
        assert (answer[0], cause in answer[1]["message"]) == (status, True), answer
        assert Sandbox.delete_snapshot(sandbox.create_snapshot(mode="filesystem").snapshot_id)


@as_caller
@not_at("microvm", "its disk is copied as one file")
def test_a_tree_too_deep_to_copy_fails_the_copy_alone(server):
    dig = 'python3 -c \'import os\nfor _ in range(%d): os.mkdir("d"); os.chdir("d")\''
    with Sandbox.create() as sandbox:
        sandbox.commands.run(dig % 400)
        sandbox.fork()[0].kill()
        sandbox.commands.run("rm -r d")
        sandbox.commands.run(dig % 520 + " || true")
        (failure,) = sandbox.fork()
        assert "over 500 deep" in str(failure)
        with pytest.raises(e2b.SandboxException, match="over 500 deep"):
            sandbox.create_snapshot()
        assert sandbox.is_running()
        wait_until(lambda: len(layers(server.hutch)) == 1, "what was half copied is removed")


@not_at("microvm", "its disk cannot outgrow the limit")
def test_a_copy_may_not_take_much_more_than_the_disk_limit(caller, point_sdk):
    with caller.serve("--disk=8M") as server:
        point_sdk(server)
        sandbox = Sandbox.create()
        sandbox.commands.run("head -c 4M /dev/zero > file")
        sandbox.pause(mode="filesystem")
        sandbox.fork()[0].kill()
        (folder,) = [path for path in layers(caller) if path.name == sandbox.sandbox_id]
        (folder / "upper/home/user/file").write_bytes(bytes(13 * MIB))
        assert "over the disk limit" in str(sandbox.fork()[0])


def test_snapshots_and_paused_sandboxes_outlive_their_template(hutch, point_sdk):
    store(hutch, "own", busybox(), {"/version": text("old")})
    images.amend_record(
        hutch, "own", start_command="echo >> /tmp/starts", ready_command="test -s /tmp/starts"
    )
    with hutch.serve() as server:
        point_sdk(server)
        sandbox = Sandbox.create("own")
        snapshot = sandbox.create_snapshot(mode=files_only())
        sandbox.pause(mode=files_only())
    assert hutch("template", "rm", "own").returncode == 0
    store(hutch, "own", busybox(), {"/version": text("new")})
    with hutch.serve() as server:
        point_sdk(server)
        for each in Sandbox.connect(sandbox.sandbox_id), Sandbox.create(snapshot.snapshot_id):
            assert output(each, "cat /version") == "old"
            wait_until(lambda e=each: output(e, "wc -l < /tmp/starts") == "2", "it starts again")
            each.kill()
        Sandbox.delete_snapshot(snapshot.snapshot_id)
    assert hutch("template", "rm", "own").returncode == 0
    assert not stored_layers(hutch)


def test_a_volume_is_mounted_again_whatever_was_put_in_its_way(caller, point_sdk):
    with caller.serve() as server:
        point_sdk(server)
        server.request("POST", "/volumes", {"name": "shared"})
        sandbox = Sandbox.create(volume_mounts={"/code/above/volume": "shared"})
        plant = "echo kept > above/volume/file; mv above moved; mkdir lure; ln -s lure above"
        sandbox.commands.run(plant, cwd="/code", user="root")
        fork = fork_files(sandbox)[0]
        sandbox.pause(mode="filesystem")
        for each in fork, sandbox.connect():
            assert output(each, "cat /code/above/volume/file; ls /code/lure") == "kept"


def test_a_private_server_leaves_no_snapshot_or_paused_sandbox(hutch):
    script = """
        post() { curl -fsS -H "X-API-Key: $E2B_API_KEY" --json "$2" "$E2B_API_URL/sandboxes$1"; }
        id=$(post "" '{"templateID": "host"}' | grep -Po '"sandboxID":"\\K\\w+')
        post /$id/snapshots {} && post /$id/pause {}
    """
    done = hutch("serve", "--", "bash", "-c", script)
    assert (done.returncode, "snapshotID" in done.stdout) == (0, True), done.stderr
    assert list((hutch.state / "stores").iterdir()) == []
