"""A sandbox's life, through the official Python SDKs."""

import asyncio
import datetime
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
import serving
from e2b_code_interpreter import AsyncSandbox, Sandbox
from harness import patient, wait_until
from levels import at_every_level
from serving import as_caller, named, output, unique_name, value

sandbox = serving.sandbox


def lifetime(sandbox):
    info = sandbox.get_info()
    return (info.end_at - info.started_at).total_seconds()


@at_every_level
def test_a_sandbox_runs_until_it_is_killed(server):
    sandbox = e2b.Sandbox.create()
    assert sandbox.is_running()
    assert output(sandbox, "echo $E2B_SANDBOX $E2B_SANDBOX_ID") == f"true {sandbox.sandbox_id}"
    assert sandbox.kill() is True
    assert not sandbox.is_running()
    assert sandbox.kill() is False


@as_caller
@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda s: s.commands.run("true"), id="command"),
        pytest.param(lambda s: s.files.read("/etc/hostname"), id="read"),
        pytest.param(lambda s: s.files.write("a", "b"), id="write"),
        pytest.param(lambda s: s.run_code("1"), id="cell"),
        pytest.param(lambda s: s.get_info(), id="info"),
        pytest.param(lambda s: s.set_timeout(60), id="timeout"),
        pytest.param(lambda s: Sandbox.connect(s.sandbox_id), id="connect"),
    ],
)
def test_a_killed_sandbox_is_said_to_be_gone(sandbox, call):
    call(sandbox)
    sandbox.kill()
    with pytest.raises(e2b.SandboxException, match=r"not found|does not exist"):
        call(sandbox)


@at_every_level
def test_kill_ends_processes_and_breaks_their_streams(sandbox):
    name = unique_name()
    command = sandbox.commands.run(f"exec -a {name} sleep 30", background=True)
    wait_until(lambda: named(name), "it sleeps")
    sandbox.kill()
    assert not named(name)
    with pytest.raises(e2b.TimeoutException, match="not found"):
        command.wait()


@as_caller
def test_a_sandbox_ends_at_its_timeout_unless_that_is_moved(server):
    with Sandbox.create(timeout=patient(3)) as extended:
        extended.set_timeout(300)
        expiring = Sandbox.create(timeout=3)
        wait_until(lambda: not expiring.is_running(), "the timeout comes")
        assert output(extended, "echo alive") == "alive"


@as_caller
def test_set_timeout_also_shortens(sandbox):
    name = unique_name()
    sandbox.commands.run(f"exec -a {name} sleep 60", background=True)
    wait_until(lambda: named(name), "it sleeps")
    sandbox.set_timeout(1)
    wait_until(lambda: not sandbox.is_running() and not named(name), "the timeout comes")


@as_caller
def test_connect_reaches_the_same_sandbox(sandbox):
    sandbox.files.write("note", "kept")
    value(sandbox, "x = 7")
    again = Sandbox.connect(sandbox.sandbox_id)
    assert again.files.read("note") == "kept"
    assert value(again, "x") == "7"


@as_caller
def test_connect_only_ever_lengthens_the_lifetime(server):
    with Sandbox.create(timeout=600) as sandbox:
        sandbox.connect(timeout=60)
        assert lifetime(sandbox) == 600
        sandbox.connect(timeout=1200)
        assert lifetime(sandbox) >= 1200


@as_caller
def test_info_repeats_what_was_asked_for(server):
    metadata = {"owner": "tests", "naïve key": 'a "quoted" & odd=value'}
    before = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=1)
    with Sandbox.create("base", 120, metadata, cpu_count=1, memory_mb=256) as sandbox:
        info = sandbox.get_info()
        assert (info.sandbox_id, info.template_id) == (sandbox.sandbox_id, "base")
        assert (info.metadata, info.cpu_count, info.memory_mb) == (metadata, 1, 256)
        assert info.state == e2b.SandboxState.RUNNING
        assert before < info.started_at <= datetime.datetime.now(datetime.timezone.utc)
        assert lifetime(sandbox) == 120


def test_a_list_is_paged_from_the_newest_and_omits_the_dead(caller, point_sdk):
    with caller.serve() as server:
        point_sdk(server)
        ids = [Sandbox.create().sandbox_id for _ in range(6)]
        Sandbox.kill(ids.pop(2))
        paginator, pages = Sandbox.list(limit=2), []
        while paginator.has_next:
            pages.append([info.sandbox_id for info in paginator.next_items()])
    assert pages == [[ids[4], ids[3]], [ids[2], ids[1]], [ids[0]]]


@as_caller
def test_the_routes_of_older_sdks_create_and_connect(server):
    status, created = server.request("POST", "/sandboxes", {"templateID": "base", "secure": True})
    assert status == 201
    path = f"/sandboxes/{created['sandboxID']}"
    assert server.request("POST", f"{path}/connect", {"timeout": 300}) == (200, created)
    assert server.request("DELETE", path) == (204, b"")


@as_caller
@pytest.mark.parametrize("template", ["host", "base", "code-interpreter-v1"])
def test_the_stock_templates_start(server, template):
    with Sandbox.create(template) as sandbox:
        assert output(sandbox, "echo $E2B_TEMPLATE_ID") == template


@as_caller
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"template": "no-such"}, "template 'no-such' not found"),
        ({"network": {"dns_servers": ["10.0.0.1"]}}, "network.dnsServers"),
        ({"volume_mounts": {"/data": "volume"}}, "no volume named 'volume'"),
        ({"metadata": {"hutch.other": "x"}}, "'hutch.other' is reserved"),
        ({"envs": {"A=B": "x"}}, "without '='"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(server, options, cause):
    with pytest.raises(e2b.SandboxException, match=cause):
        Sandbox.create(**options)
    assert Sandbox.list().next_items() == []


@as_caller
def test_a_wrong_key_is_an_authentication_error(server):
    with pytest.raises(e2b.AuthenticationException, match="hutch env"):
        Sandbox.create(api_key="e2b_" + "0" * 40)
    assert Sandbox.create(api_key=server.key).kill()


def test_sandboxes_made_at_once_each_get_their_own_answers(server):
    def work(number):
        with Sandbox.create(envs={"NUMBER": str(number)}) as sandbox:
            sandbox.commands.run("echo -n $NUMBER > number")
            return value(sandbox, "open('number').read()")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [str(number) for number in range(16)]


@as_caller
def test_the_async_sdk_does_all_the_same(server):
    async def work(word):
        async with await AsyncSandbox.create(metadata={"word": word}) as sandbox:
            await sandbox.set_timeout(600)
            again = await AsyncSandbox.connect(sandbox.sandbox_id)
            assert (await again.get_info()).metadata == {"word": word}
            await sandbox.files.write("word", word)
            assert (await sandbox.commands.run("cat word | tee copy")).stdout == word
            assert await sandbox.files.read("copy") == word
            with pytest.raises(e2b.CommandExitException) as failure:
                await sandbox.commands.run("exit 3")
            assert failure.value.exit_code == 3
            sleeper = await sandbox.commands.run("sleep 30", background=True)
            assert [process.pid for process in await sandbox.commands.list()] == [sleeper.pid]
            assert await sleeper.kill()
            await sandbox.run_code("word = open('word').read()")
            assert (await sandbox.run_code("word.upper()")).text == word.upper()
        return await sandbox.is_running()

    async def both():
        return await asyncio.gather(work("one"), work("two"))

    assert asyncio.run(both()) == [False, False]
