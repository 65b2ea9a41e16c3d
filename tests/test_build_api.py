"""E2B's template API: builds, uploads, logs, tags, and start commands."""

import asyncio
import contextlib
import fcntl
import gzip
import json
import os
import signal

import images
import pytest
from conftest import USERS, fresh_hutch
from e2b import AsyncTemplate, Sandbox, SandboxException, Template, TemplateException
from e2b import wait_for_file as file_exists
from harness import processes_with, wait_until
from serving import command_lines, output, unique_name
from serving_builds import (
    HASH,
    built,
    failure,
    fresh_name,
    inside,
    offer,
    outcome,
    running,
    start,
    store_base,
    upload,
)

as_caller = pytest.mark.parametrize("building_server", ["caller"], indirect=True, scope="module")


@pytest.fixture(scope="module", params=USERS)
def building_server(request, prefix, identities, workspace):
    with fresh_hutch(prefix, identities, workspace, request.param) as made:
        store_base(made)
        with made.serve("--disk=20M", "--env=OF_SERVER=yes") as served:
            yield served


@pytest.fixture
def server(building_server, point_sdk):
    return point_sdk(building_server)


def on_base(context=None):
    return Template(file_context_path=context).from_base_image()


def test_a_template_is_built_and_then_cached(server, tmp_path):
    (tmp_path / "sys/deep").mkdir(parents=True)
    (tmp_path / "sys/deep/note").write_text("private")
    (tmp_path / "sys/deep/note").chmod(0o600)
    (tmp_path / "sys/dangling").symlink_to("/nowhere")
    template = (
        on_base(tmp_path)
        .copy(".", "all")
        .set_envs({"PATH": "$HOME/bin:$PATH", "QUOTED": 'a"b\\c'})
        .run_cmd('echo "$PWD $OF_SERVER" | tee seen')
    )
    name, log = built(template, cpu_count=1, memory_mb=256)
    assert "\n/home/user yes\n" in log and "(cached)" not in log
    with Sandbox.create(name) as sandbox:
        info = sandbox.get_info()
        assert (info.cpu_count, info.memory_mb) == (1, 256)
        assert output(sandbox, "cat seen all/sys/deep/note") == "/home/user yes\nprivate"
        assert output(sandbox, "readlink all/sys/dangling") == "/nowhere"
        assert output(sandbox, "stat -c %a:%U all/sys/deep/note") == "600:user"
        assert output(sandbox, 'echo "$QUOTED ${PATH%%:*}"') == 'a"b\\c /home/user/bin'
    log = built(template)[1]
    assert log.count("(cached)") == 2 and "Skipping upload" in log


@as_caller
def test_copy_as_e2b_does_and_without_the_cache(server, tmp_path):
    (tmp_path / "d/e").mkdir(parents=True)
    for name in "d/e/a.py", "d/b.py", "d/c.txt", "oci-layout":
        (tmp_path / name).write_text(name)
    (tmp_path / "link").symlink_to("d/b.py")
    template = (
        on_base(tmp_path)
        .copy("d/**/*.py", "/out", user="app", mode=0o750)
        .copy("link", "/out/")
        .copy("oci-layout", "/out/renamed", gzip=False)
    )
    name = built(template)[0]
    with Sandbox.create(name) as sandbox:
        listing = output(sandbox, "cd /out; find . ! -type d | sort; readlink link", user="root")
        assert listing.split() == ["./b.py", "./e/a.py", "./link", "./renamed", "d/b.py"]
        assert output(sandbox, "stat -c %a:%U /out/b.py", user="root") == "750:app"
    (tmp_path / "oci-layout").write_text("changed")
    assert built(template, name)[1].count("(cached)") == 2
    assert "(cached)" not in built(template, skip_cache=True)[1]


@as_caller
def test_the_async_sdk_in_the_background_and_two_builds_of_one_name(server):
    name = fresh_name()

    async def build(word):
        template = AsyncTemplate().from_template("base").run_cmd(f"echo {word} | tee a > b")
        info = await AsyncTemplate.build_in_background(template, name)
        while (status := await AsyncTemplate.get_build_status(info)).status == "building":
            await asyncio.sleep(0.02)
        return status.status

    async def both():
        await AsyncTemplate.build(AsyncTemplate().from_base_image(), name)
        return await asyncio.gather(build("one"), build("two"))

    assert asyncio.run(both()) == ["ready", "ready"]
    assert inside(name, "cat a b") in ("one\none", "two\ntwo")


@as_caller
def test_a_failure_names_its_step_and_leaves_the_old_template(server):
    name = built(on_base().run_cmd("echo old > mark"))[0]
    state = outcome(server, start(server, name, running("rm -f mark", "printf 'a\\033b'; exit 7")))
    assert (state["status"], state["reason"]["step"]) == ("error", "2")
    assert "exit 7': the command failed with status 7\na\\x1bb" in state["reason"]["message"]
    assert inside(name, "cat mark") == "old"
    assert "invalid username: 'nobody2'" in failure(on_base().run_cmd("true", user="nobody2"))
    assert "no template 'absent:latest'" in failure(Template().from_template("absent"))


@as_caller
@pytest.mark.slow
@pytest.mark.plain
def test_logs_come_in_pages_and_are_capped(server):
    path = start(server, fresh_name(), running("seq 50000; echo the last; false"))
    state = outcome(server, path)
    assert len(state["logEntries"]) == 100 and state["reason"]["message"].endswith("the last")
    page = server.request("GET", f"{path}?logsOffset=101&limit=2")[1]["logEntries"]
    assert [(entry["step"], entry["message"]) for entry in page] == [("1", "100"), ("1", "101")]
    assert server.request("GET", f"{path}?logsOffset=20000")[1]["logEntries"] == []
    logs = server.request("GET", path.replace("/status", "/logs?level=warn&direction=backward"))[1]
    assert [entry["level"] for entry in logs["logs"]] == ["error", "warn"]
    assert "left out" in logs["logs"][1]["message"]
    assert server.request("GET", f"{path}?logsOffset=-1")[0] == 400


@as_caller
def test_tags_listing_and_deleting(server):
    name = fresh_name()
    first = Template.build(on_base().set_envs({"V": "1"}), f"{name}:v1", tags=["old"])
    assert Template.exists(name) and Template.exists(f"{name}:old") and Template.exists("base")
    assert not Template.exists(f"{name}:v2") and not Template.exists("absent")
    with pytest.raises(SandboxException, match="not found"):
        Sandbox.create(name)
    second = Template.build(on_base().set_envs({"V": "2"}), name.upper())
    assert Template.assign_tags(f"{name}:v1", "stable").build_id == first.build_id
    Template.remove_tags(name, "old")
    tags = {tag.tag: tag.build_id for tag in Template.get_tags(name)}
    assert tags == {"default": second.build_id, "v1": first.build_id, "stable": first.build_id}
    for tag, version in ("default", "2"), ("stable", "1"), (first.build_id, "1"):
        assert inside(f"{name}:{tag}", "echo $V") == version
    for base in f"{name}:default", f"{name}:{second.build_id}":
        built(Template().from_template(base).run_cmd('[ "$V" = 2 ]'))
    for bad in ":x", f"{name}:", "other:x", "../x":
        with pytest.raises(TemplateException, match="not a tag"):
            Template.assign_tags(name, bad)

    assert Template.get_info(name).default_build.build_id == second.build_id
    builds = Template.list_builds(name, tags=["v1"]).next_items()
    assert [(build.build_id, build.tags) for build in builds] == [
        (first.build_id, ["stable", "v1"])
    ]
    pages, listed = Template.list(limit=1), []
    while pages.has_next:
        listed += [item.template_id for item in pages.next_items()]
    assert listed == [item["templateID"] for item in server.request("GET", "/templates")[1]]
    assert {"base", name} <= set(listed) and f"{name}:v1" in images.listed(server.hutch)
    assert Template.delete(name) and not Template.delete(name) and not Template.exists(name)


@as_caller
def test_what_cannot_be_honoured_is_refused(server):
    assert "above this server's cpus limit" in failure(on_base(), cpu_count=64)
    assert "above this server's disk limit" in failure(on_base(), min_free_disk_mb=21)
    assert "`maxCpuCount`" in failure(on_base(), max_cpu_count=2)
    assert "type aws" in failure(Template().from_aws_registry("a.test/b", "id", "key", "region"))
    assert "the host's own files" in failure(Template().from_template("host"))
    for name in "../up", "host", "a/b", "a:b/c", "-a":
        assert server.request("POST", "/v3/templates", {"name": name})[0] == 400
    path = start(server, "fine", running() | {"startCmd": 1}, minFreeDiskMb=20)
    assert '"startCmd" must be a string' in outcome(server, path)["reason"]["message"]
    again = server.request("POST", f"/v2{path.removesuffix('/status')}", running())
    assert again[0] == 400 and "started already" in again[1]["message"]


def copying(server, archive):
    assert upload(server, offer(server)[1], archive) == 200
    step = {"type": "COPY", "args": [".", "/got"], "filesHash": HASH, "force": True}
    return outcome(server, start(server, "copied", running() | {"steps": [step]}))


@as_caller
def test_an_upload_needs_its_url_and_is_capped(server):
    present, path = offer(server, files_hash="b" * 64)
    assert not present and upload(server, path[:-1] + "x", b"x") == 401
    too_large = {"X-API-Key": None, "Content-Length": str(21 << 20)}
    assert server.request("PUT", path, None, too_large)[0] == 413
    assert upload(server, path, os.urandom(5 << 20)) == 200
    assert upload(server, path, b"x") == 401
    assert offer(server, files_hash="b" * 64)[0]
    for other in "cdef":
        assert upload(server, offer(server, files_hash=other * 64)[1], bytes(5 << 20)) == 200
    assert not offer(server, files_hash="b" * 64)[0] and offer(server, files_hash="c" * 64)[0]


@as_caller
def test_a_hostile_upload_stays_within_its_folder(server):
    canary = server.hutch.mkdir(server.hutch.folder / "canary")
    climbing = images.tar(images.file(f"../../../../../..{canary}/x"))
    assert "has '..' in its name" in copying(server, climbing)["reason"]["message"]
    bomb = gzip.compress(images.tar(images.file("zeros", bytes(21 << 20))))
    assert "more than 20M" in copying(server, bomb)["reason"]["message"]
    noise = os.urandom(3 << 20)
    linked = images.tar(images.symlink("out", str(canary)), images.file("out/x", noise))
    assert copying(server, linked)["status"] == "ready"
    assert list(canary.iterdir()) == []
    assert inside("copied", f"sha256sum < /got{canary}/x").startswith(images.digest(noise)[7:])


@pytest.mark.slow
def test_the_start_command_runs_in_each_sandbox_before_create_answers(server):
    command = 'sleep 0.3; echo "$E2B_SANDBOX_ID" >> started; '
    command += "while echo tick; do echo >> ticks; sleep 0.05; done"
    name = built(on_base().set_start_cmd(command, file_exists("started")))[0]
    with Sandbox.create(name) as sandbox:
        assert sandbox.files.read("/home/user/started") == f"{sandbox.sandbox_id}\n"
        assert [each.tag for each in sandbox.commands.list()] == ["start-command"]
        output(sandbox, ": > ticks")
        wait_until(lambda: len(sandbox.files.read("ticks")) > 5, "it prints on, unheard")


@as_caller
@pytest.mark.slow
def test_start_and_ready_commands_that_fail(server):
    message = failure(on_base().set_start_cmd("echo no port; exit 3", "false"))
    assert "finalize: the start command `echo no port; exit 3` failed\nno port" in message
    start_command = '[ -z "$BREAK" ] || { echo broken; exit 4; }'
    ready_command = '[ -z "$BREAK$STALL" ] || { echo not yet; false; }'
    name = built(on_base().set_start_cmd(start_command, ready_command))[0]
    assert inside(name, "echo fine") == "fine"
    with pytest.raises(SandboxException, match=r"(?s)start command `.*status 4.*printed: broken"):
        Sandbox.create(name, envs={"BREAK": "1"})
    with pytest.raises(
        SandboxException, match=r"(?s)ready command `.*within 3 s.*printed: not yet"
    ):
        Sandbox.create(name, envs={"STALL": "1"}, timeout=3)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["term", "kill", "time"])
def test_a_build_ends_with_its_server_or_its_time(caller, ending):
    store_base(caller)
    marker, before = unique_name(), images.listed(caller)
    with caller.serve(*(["--timeout=5s"] if ending == "time" else [])) as server:
        path = start(server, "base", running(f"sleep 100; : {marker}"))
        wait_until(lambda: processes_with(marker), "the step runs", 60)
        if ending == "time":
            assert "ran out of time" in outcome(server, path)["reason"]["message"]
        else:
            server.end(signal.SIGKILL if ending == "kill" else signal.SIGTERM)
    wait_until(lambda: not processes_with(marker), "the step has ended")
    assert images.listed(caller) == before


@as_caller
def test_a_builder_that_is_killed_after_moving_the_tags_has_succeeded(server):
    name, marker = fresh_name(), unique_name()
    store = os.open(server.hutch.state / "templates", os.O_RDONLY)
    path = start(
        server, name, running(f"trap 'exit 0' USR1; sleep 100 & expr 6 \\* 7007; wait # {marker}")
    )
    wait_until(lambda: "'42042'" in str(server.request("GET", path)[1]), "the step waits", 60)
    try:
        fcntl.flock(store, fcntl.LOCK_SH)  # which holds up only its last collection
        (builder,) = (
            pid
            for pid, argv in command_lines().items()
            if argv[1:3] == ["--child-of", str(server.process.pid)] and "builder" in argv[0]
        )
        for pid in processes_with(marker):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGUSR1)
        wait_until(lambda: Template.exists(name), "the tag has moved", 60)
        os.kill(builder, signal.SIGKILL)
    finally:
        os.close(store)
    assert outcome(server, path)["status"] == "ready"


def test_the_command_line_tries_a_ready_command_too(caller):
    store_base(caller)
    recipe = json.dumps(running() | {"readyCmd": "echo waiting; false"})
    done = caller("template", "build", "t", "--steps=-", "--timeout=1s", input=recipe)
    assert "the ready command `echo waiting; false` did not succeed" in done.stderr
    assert "t:latest" not in images.listed(caller)
