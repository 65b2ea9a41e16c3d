"""Running commands: their input, their terminals, and those who follow their output."""

import asyncio
import base64
import contextlib
import hashlib
import random
import re
import threading
import time
from pathlib import Path

import e2b
import pytest
import serving
from harness import patient, wait_until
from levels import at_every_level, process_only
from serving import MIB, STREAM_TYPE, as_caller, frame, named, output, unique_name

sandbox = serving.sandbox

AWAIT_GO = "until [ -e go ]; do sleep 0.02; done"
SIZE = e2b.PtySize(rows=24, cols=80)


def noise(size):
    return random.Random(1).randbytes(size)


def print_noise(size):
    code = f"import random, sys; sys.stdout.buffer.write(random.Random(1).randbytes({size}))"
    return f"python3 -c '{code}'"


def encoded(data):
    return base64.b64encode(data).decode()


class Stream(serving.Wire):
    """A call whose response is read only as far as the test asks."""

    def __init__(self, envd, method, message, headers=None):
        super().__init__(envd.server)
        sent = envd.headers | STREAM_TYPE | (headers or {})
        body = frame(message) if message is not None else b""
        self.send(serving.encode_request("POST", f"/process.Process/{method}", sent, body))
        self.messages = self._read()

    def _read(self):
        assert self.head()[0] == 200
        for chunk in self.chunks():
            yield from serving.unframe(chunk)

    def pid(self):
        return next(self.messages)["event"]["start"]["pid"]

    def chunk(self, data):
        self.send(b"%x\r\n%s\r\n" % (len(data), data))


class Envd:
    """The process service of one sandbox, without an SDK."""

    def __init__(self, server, sandbox, stack):
        self.server, self.stack = server, stack
        self.headers = serving.access(server, sandbox)

    def call(self, method, **message):
        return self.server.request("POST", f"/process.Process/{method}", message, self.headers)

    def stream(self, method, message, headers=None):
        return self.stack.enter_context(Stream(self, method, message, headers))

    def start(self, script, headers=None, **more):
        process = {"cmd": "/bin/bash", "args": ["-c", script]}
        return self.stream("Start", {"process": process} | more, headers)

    def connect(self, headers=None, **selector):
        return self.stream("Connect", {"process": selector}, headers)

    def stream_input(self):
        chunked = {"Content-Length": None, "Transfer-Encoding": "chunked"}
        return self.stream("StreamInput", None, chunked)


@pytest.fixture
def envd(server, sandbox):
    with contextlib.ExitStack() as stack:
        yield Envd(server, sandbox, stack)


class Screen:
    """A terminal of the SDK's, read on demand."""

    def __init__(self, sandbox, handle):
        self.sandbox, self.handle, self.pid = sandbox, handle, handle.pid
        self.events, self.unseen = iter(handle), b""

    def type(self, text):
        self.sandbox.pty.send_stdin(self.pid, text.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern.encode(), self.unseen)):
            self.unseen += next(self.events)[2]
        self.unseen = self.unseen[found.end() :]


def holds_less(pid, size):
    """ASan keeps freed memory in quarantine, so under it the figure says nothing."""
    sanitized = "libasan" in Path(f"/proc/{pid}/maps").read_text()
    return sanitized or int(serving.status_of(pid)["RssAnon"].split()[0]) * 1024 < size


def agent_of(name):
    """The agent of the sandbox in which a command runs under that name."""
    wait_until(lambda: named(name), "it runs")
    supervisor = serving.status_of(named(name)[0])["PPid"]
    return serving.status_of(supervisor)["PPid"]


@at_every_level
def test_input_arrives_whole_and_in_order_until_it_is_closed(sandbox):
    data = noise(3 * MIB)
    command = sandbox.commands.run("sha256sum /dev/stdin", background=True, stdin=True)
    command.send_stdin(data[:10])
    command.send_stdin(data[10:MIB])
    sandbox.commands.stream_input(command.pid, [data[MIB:-1], b"", data[-1:]])
    command.close_stdin()
    assert command.wait().stdout.split()[0] == hashlib.sha256(data).hexdigest()


@as_caller
def test_the_async_sdk_feeds_follows_and_types(server):
    async def use(sandbox):
        first = await sandbox.commands.run("cat", background=True, stdin=True)
        second = await sandbox.commands.connect(first.pid)
        # Sent at once, and each far larger than a pipe.
        pieces = [letter * 400_000 for letter in "abcdefgh"]
        await asyncio.gather(*map(first.send_stdin, pieces))
        await first.close_stdin()
        text = (await first.wait()).stdout
        assert sorted(text[at : at + 400_000] for at in range(0, len(text), 400_000)) == pieces
        assert (await second.wait()).stdout == text

        shown = []
        terminal = await sandbox.pty.create(SIZE, on_data=shown.append)
        await sandbox.pty.send_stdin(terminal.pid, b"echo $((6 * 7)); exit\n")
        assert (await terminal.wait()).exit_code == 0
        assert b"42\r\n" in b"".join(shown)

    async def main():
        async with await e2b.AsyncSandbox.create() as sandbox:
            await use(sandbox)

    asyncio.run(main())


@as_caller
def test_streamed_input_is_acted_on_as_it_arrives(envd):
    command = envd.start("cat", tag="echo")  # with no word about stdin, it has a pipe
    command.pid()
    writer = envd.stream_input()
    writer.chunk(frame({"start": {"process": {"tag": "echo"}}}) + frame({"keepalive": {}}))
    for word in (b"one", b"two"):
        message = frame({"data": {"input": {"stdin": encoded(word)}}})
        writer.chunk(message[:3])
        writer.chunk(message[3:])
        assert serving.stdout_of([next(command.messages)]) == word
    assert envd.call("SendInput", process={"tag": "echo"}, input={"stdin": "eA=="}) == (200, {})
    assert serving.stdout_of([next(command.messages)]) == b"x"
    writer.chunk(b"")
    assert list(writer.messages) == [{}, {}]


@as_caller
def test_input_waits_with_its_sender_until_the_command_reads(sandbox, envd):
    command = envd.start(f"{AWAIT_GO}; wc -c")
    pid = command.pid()
    writer, sent = envd.stream_input(), []
    piece = frame({"data": {"input": {"stdin": encoded(bytes(MIB // 4))}}})

    def feed():
        writer.chunk(frame({"start": {"process": {"pid": pid}}}))
        for _ in range(96):
            sent.append(writer.chunk(piece))
        writer.chunk(b"")

    feeder = threading.Thread(target=feed)
    feeder.start()
    feeder.join(1.5)
    assert len(sent) < 64
    sandbox.files.write("go", "")
    feeder.join()
    assert list(writer.messages) == [{}, {}]
    assert envd.call("CloseStdin", process={"pid": pid}) == (200, {})
    assert int(serving.stdout_of(command.messages)) == 24 * MIB


@as_caller
def test_input_that_a_command_did_not_take_is_reported(sandbox):
    command = sandbox.commands.run("head -c 1", background=True, stdin=True)
    with pytest.raises(e2b.SandboxException, match=r"ended before it took|stdin is closed"):
        command.send_stdin(bytes(MIB))


@as_caller
def test_input_goes_only_where_the_command_has_a_place_for_it(envd):
    piped = {"pid": envd.start("sleep 60", stdin=True).pid()}
    without = {"pid": envd.start("sleep 60", stdin=False).pid()}
    terminal = {"pid": envd.start("sleep 60", pty={"size": {"rows": 1, "cols": 1}}).pid()}
    stdin, pty = {"input": {"stdin": "eA=="}}, {"input": {"pty": "eA=="}}
    size = {"pty": {"size": {"rows": 2, "cols": 2}}}
    for method, process, message, objection in [
        ("SendInput", piped, stdin, None),
        ("SendInput", piped, pty, "no terminal"),
        ("SendInput", without, stdin, "stdin set to true"),
        ("SendInput", terminal, pty, None),
        ("SendInput", terminal, stdin, "has a terminal"),
        ("Update", terminal, size, None),
        ("Update", piped, size, "no terminal"),
        ("CloseStdin", terminal, {}, "Ctrl-D"),
        ("CloseStdin", piped, {}, None),
        ("CloseStdin", piped, {}, None),
        ("SendInput", piped, stdin, "stdin is closed"),
    ]:
        status, answer = envd.call(method, process=process, **message)
        if objection:
            assert answer["code"] == "failed_precondition"
            assert objection in answer["message"]
        else:
            assert (status, answer) == (200, {})


@as_caller
def test_a_malformed_call_is_explained(envd):
    good = {
        "process": {"pid": str(envd.start("sleep 60", pty={}).pid())},
        "input": {"pty": "eA=="},
        "pty": {"size": {"cols": 65535}},
        "signal": 15,
    }
    for method, change, words in [
        ("SendInput", {"process": {}}, "either a pid or a tag"),
        ("SendInput", {"process": {"pid": 2, "tag": "a"}}, "either a pid or a tag"),
        ("SendInput", {"process": {"pid": -1}}, "either a pid or a tag"),
        ("SendInput", {"input": {"pty": "!"}}, "base64"),
        ("SendInput", {"input": {"pty": "", "stdin": ""}}, "either stdin or pty"),
        ("Update", {"pty": {"size": {"cols": 65536}}}, "65535"),
        ("Update", {"pty": None}, "pty.size"),
        ("SendSignal", {"signal": "SIGNAL_SIGINT"}, "SIGNAL_SIGTERM"),
    ]:
        status, answer = envd.call(method, **good | change)
        assert (status, answer["code"]) == (400, "invalid_argument")
        assert words in answer["message"]
    for method in ("SendInput", "Update", "CloseStdin", "SendSignal"):
        assert envd.call(method, **good | {"process": {"tag": "absent"}})[0] == 404
        assert method == "CloseStdin" or envd.call(method, **good) == (200, {})


@as_caller
def test_a_malformed_input_stream_is_explained(envd):
    start = frame({"start": {"process": {"pid": envd.start("sleep 60").pid()}}})
    data = frame({"data": {"input": {"stdin": "eA=="}}})
    for body, words in [
        (start + data, None),
        (frame({"keepalive": {}}), "begin with a start"),
        (data, "one start"),
        (start + start, "one start"),
        (start + frame({"other": {}}), "one start"),
        (start + data[:-1], "ends within"),
        (start + b"\0\1\0\0\1", "larger than 16M"),
        (start + frame({}, flags=1), "compressed"),
        (frame({"start": {"process": {"pid": 1}}}), "no such command"),
    ]:
        writer = envd.stream_input()
        writer.chunk(body)
        writer.chunk(b"")
        last = list(writer.messages)[-1]
        assert words in last["error"]["message"] if words else last == {}


@as_caller
@at_every_level
def test_a_reader_gets_what_follows_its_connecting_and_a_late_one_gets_the_exit(sandbox, envd):
    first = envd.start(f"echo early; {AWAIT_GO}; echo late; exit 3", tag="job")
    pid = first.pid()
    assert serving.stdout_of([next(first.messages)]) == b"early\n"
    readers = [first, envd.connect(pid=pid), envd.connect(tag="job")]
    assert [reader.pid() for reader in readers[1:]] == [pid, pid]
    sandbox.files.write("go", "")
    end = {"exitCode": 3, "exited": True, "status": "exit status 3", "error": "exit status 3"}
    for reader in readers:
        messages = list(reader.messages)
        assert serving.stdout_of(messages) == b"late\n"
        assert messages[-2:] == [{"event": {"end": end}}, {}]

    for late in (envd.connect(pid=pid), envd.connect(tag="job")):
        assert late.pid() == pid
        assert list(late.messages) == [{"event": {"end": end}}, {}]
    assert sandbox.commands.kill(pid) is False
    with pytest.raises(e2b.NotFoundException):
        sandbox.commands.connect(pid + 1000)


@as_caller
def test_readers_and_writers_are_capped(envd):
    pid = envd.start("cat").pid()
    readers = [envd.connect(pid=pid) for _ in range(63)]
    assert {reader.pid() for reader in readers} == {pid}
    assert "64 readers" in next(envd.connect(pid=pid).messages)["error"]["message"]
    readers.pop().__exit__()
    wait_until(lambda: "event" in next(envd.connect(pid=pid).messages), "there is room")

    start = frame({"start": {"process": {"pid": pid}}})
    for _ in range(64):
        writer = envd.stream_input()
        writer.chunk(start + frame({"data": {"input": {"stdin": "eA=="}}}))
        assert serving.stdout_of([next(readers[0].messages)]) == b"x"
    status, answer = envd.call("SendInput", process={"pid": pid}, input={"stdin": ""})
    assert (status, answer["code"]) == (429, "resource_exhausted")


@as_caller
def test_a_sandbox_holds_only_so_much_unread_input(envd):
    pid = envd.start("sleep 60").pid()
    message = frame({"data": {"input": {"stdin": encoded(bytes(11 * MIB))}}})
    other = {"pid": envd.start("sleep 60").pid()}

    def status():
        return envd.call("SendInput", process=other, input={"stdin": ""})[0]

    assert status() == 200
    for _ in range(7):
        envd.stream_input().chunk(frame({"start": {"process": {"pid": pid}}}) + message)
    wait_until(lambda: status() == 429, "it is full")
    assert envd.call("SendSignal", process={"pid": pid}, signal="SIGNAL_SIGKILL")[0] == 200
    wait_until(lambda: status() == 200, "there is room")


@as_caller
@process_only("it watches the agent in the host's /proc")
@pytest.mark.both_builds
def test_a_stalled_reader_gets_an_error_and_no_gap_and_the_live_one_gets_all(sandbox, envd):
    name, size = unique_name(), 24 * MIB
    stalled = envd.start(f"{AWAIT_GO}; {print_noise(size)}; exec -a {name} sleep 60")
    live = envd.connect(pid=stalled.pid())
    pid = live.pid()
    sandbox.files.write("go", "")
    expected, received = noise(size), bytearray()
    while len(received) < size:
        received += serving.stdout_of([next(live.messages)])
    assert received == expected

    messages = list(stalled.messages)
    assert expected.startswith(serving.stdout_of(messages))
    assert messages[-1]["error"]["code"] == "resource_exhausted"
    assert "connect again" in messages[-1]["error"]["message"]
    agent = agent_of(name)
    wait_until(lambda: holds_less(agent, MIB // 3), "the agent has given the backlog's memory back")
    assert sandbox.commands.kill(pid)


@as_caller
def test_a_reader_that_lags_within_the_backlog_gets_all_even_after_the_end(sandbox, envd):
    lagging = envd.start(f"{AWAIT_GO}; {print_noise(4 * MIB)}; echo end >&2")
    live = envd.connect(pid=lagging.pid())
    live.pid()
    sandbox.files.write("go", "")
    for reader in (live, lagging):
        messages = list(reader.messages)
        assert serving.stdout_of(messages) == noise(4 * MIB)
        assert messages[-3]["event"] == {"data": {"stderr": encoded(b"end\n")}}
        assert messages[-1] == {}


@as_caller
@process_only("it watches the agent in the host's /proc")
@pytest.mark.both_builds
def test_a_lone_reader_that_takes_a_break_paces_its_command(sandbox, envd):
    name, size = unique_name(), 40 * MIB
    script = f"{AWAIT_GO}; exec -a {name} head -c {size} /dev/zero"
    # The client that started it has left, and though its timeout runs on, is no longer a reader.
    with envd.start(script, {"Connect-Timeout-Ms": 60000}) as starter:
        pid = starter.pid()
    reader = envd.connect(pid=pid)
    reader.pid()
    sandbox.files.write("go", "")
    agent = agent_of(name)
    time.sleep(2.5)
    assert named(name)
    assert output(sandbox, "echo served") == "served"
    assert holds_less(agent, 6 * MIB)
    assert len(serving.stdout_of(reader.messages)) == size


@as_caller
@pytest.mark.slow
@process_only("it watches the agent in the host's /proc")
@pytest.mark.both_builds
def test_handles_that_nobody_reads_stop_no_command_and_cost_little(sandbox):
    name = unique_name()
    sandbox.commands.run(f"exec -a {name} sleep 100", background=True, timeout=0)
    agent = agent_of(name)
    handles = [
        sandbox.commands.run(f"head -c 60M /dev/zero; touch {i}", background=True, timeout=0)
        for i in range(8)
    ]

    def have_ended():
        assert holds_less(agent, 24 * MIB)
        time.sleep(0.2)
        return len(sandbox.files.list(".")) == len(handles)

    wait_until(have_ended, "all have written everything", timeout=60)
    with pytest.raises(e2b.SandboxException, match="output stops here"):
        handles[0].wait()


@as_caller
def test_what_a_filter_still_holds_at_the_exit_reaches_a_slow_reader(sandbox, envd):
    fill = """import os, select
total = 0
while select.select([], [1], [], 0.6)[1]:
    total += os.write(1, bytes(4096))
open("total", "w").write(str(total))
"""
    sandbox.files.write("fill.py", fill)
    name = unique_name()
    reader = envd.start(f"exec python3 fill.py > >(exec -a {name} cat)")
    wait_until(lambda: output(sandbox, "ls") == "fill.py\ntotal", "it has filled every buffer")
    wait_until(lambda: not named(name), "the filter ends")
    assert len(serving.stdout_of(reader.messages)) == int(sandbox.files.read("total"))


@as_caller
def test_the_timeout_of_a_connect_ends_only_that_stream(sandbox, envd):
    pid = envd.start("sleep 60", {"Connect-Timeout-Ms": 0}).pid()
    messages = list(envd.connect({"Connect-Timeout-Ms": 100}, pid=pid).messages)
    assert messages[-1]["error"]["code"] == "deadline_exceeded"
    assert [listed.pid for listed in sandbox.commands.list()] == [pid]


@as_caller
def test_a_timeout_holds_after_the_client_has_left(sandbox):
    command = sandbox.commands.run("sleep 60", background=True, timeout=1)
    command.disconnect()
    with pytest.raises(e2b.CommandExitException) as failure:
        sandbox.commands.connect(command.pid, timeout=30).wait()
    assert (failure.value.exit_code, failure.value.error) == (-1, "signal: killed")


@as_caller
@at_every_level
def test_sigterm_can_be_caught(envd):
    command = envd.start("trap 'echo caught; exit 0' TERM; echo ready; sleep 60 & wait", tag="t")
    command.pid()
    next(command.messages)
    assert envd.call("SendSignal", process={"tag": "t"}, signal="SIGNAL_SIGTERM") == (200, {})
    messages = list(command.messages)
    assert serving.stdout_of(messages) == b"caught\n"
    assert messages[-2]["event"]["end"] == {
        "exitCode": 0,
        "exited": True,
        "status": "exit status 0",
    }


@as_caller
def test_a_listing_has_the_whole_command_and_only_its_own_variables(server):
    script, envs = "sleep 60 # " + "é" * 50_000, {"A": "1=2", "LONG": "x" * 100_000}
    with e2b.Sandbox.create(envs={"OF_THE_SANDBOX": "1"}) as sandbox:
        command = sandbox.commands.run(script, background=True, envs=envs)
        (listed,) = sandbox.commands.list()
        assert (listed.cmd, listed.args, listed.envs) == ("/bin/bash", ["-l", "-c", script], envs)
        command.kill()
        assert sandbox.commands.list() == []


@as_caller
def test_a_listing_counts_even_empty_arguments(envd):
    process = {"cmd": "/bin/bash", "args": ["-c", "sleep 60; :", *[""] * 15_000]}
    for more, status in (1, 200), (17, 413):
        for _ in range(more):
            envd.stream("Start", {"process": process}).pid()
        assert envd.call("List")[0] == status


@at_every_level
def test_a_terminal_has_a_size_an_owner_and_job_control(sandbox, level):
    screen = Screen(sandbox, sandbox.pty.create(SIZE))
    screen.type("stty size; echo $TERM $(stat -c %U $(tty))\n")
    screen.expect("24 80\r\nxterm-256color user\r\n")

    watcher = "trap 'stty size' WINCH; echo up$((1))\nwhile :; do sleep 0.02; done"
    sandbox.files.write("watcher", watcher)
    screen.type("bash watcher\n")
    screen.expect("up1")
    sandbox.pty.resize(screen.pid, e2b.PtySize(rows=43, cols=132))
    screen.expect("43 132")
    screen.type("\x1a")
    screen.expect("Stopped")
    screen.type("kill -9 %1; (echo up$((2)); exec sleep 60)\n")
    screen.expect("up2")
    screen.type("\x03")
    screen.expect(r"\$ " if level.name == "gvisor" else r"\^C")  # a current one echoes nothing
    screen.type("echo status $?; exit 5\n")
    screen.expect("status 130")
    with pytest.raises(e2b.CommandExitException) as failure:
        screen.handle.wait()
    assert failure.value.exit_code == 5


@as_caller
@at_every_level
def test_a_terminal_outlives_its_client_and_a_kill_ends_its_jobs(sandbox):
    name = unique_name()
    screen = Screen(sandbox, sandbox.pty.create(SIZE))
    screen.type(f"kept=$((6 * 7)); (trap '' HUP; exec -a {name} sleep 60) &\n")
    wait_until(lambda: named(name), "the job runs")
    screen.handle.disconnect()

    screen = Screen(sandbox, sandbox.pty.connect(screen.pid))
    screen.type("echo $kept\n")
    screen.expect("42\r\n")
    assert sandbox.pty.kill(screen.pid)
    with pytest.raises(e2b.CommandExitException):
        screen.handle.wait()
    assert not named(name)


@as_caller
def test_a_terminal_carries_every_byte_both_ways_up_to_the_exit(envd):
    data = noise(MIB)
    command = envd.start(f"stty raw -echo; echo; head -c {len(data)}", pty={})
    pid = command.pid()
    next(command.messages)
    typed = {"process": {"pid": pid}, "input": {"pty": encoded(data)}}
    sender = threading.Thread(target=envd.call, args=["SendInput"], kwargs=typed)
    sender.start()
    shown = [
        message.get("event", {}).get("data", {}).get("pty", "") for message in command.messages
    ]
    sender.join()
    assert b"".join(map(base64.b64decode, shown)) == data


@as_caller
@process_only("it watches the agent in the host's /proc")
def test_finished_commands_leave_nothing_open_in_the_agent(sandbox, envd):
    name = unique_name()
    envd.start(f"exec -a {name} sleep 60").pid()
    descriptors = Path(f"/proc/{agent_of(name)}/fd")
    before = len(list(descriptors.iterdir()))
    for more in ({"stdin": True}, {"pty": {}}):
        assert list(envd.start("true", **more).messages)[-1] == {}
        missing = envd.stream("Start", {"process": {"cmd": "/absent"}} | more)
        assert "/absent" in next(missing.messages)["error"]["message"]
    wait_until(lambda: len(list(descriptors.iterdir())) <= before, "all are closed")


def start_three(sandbox, timeout):
    """The pids of a command that has had some input, a terminal, and a command with a timeout."""
    piped = sandbox.commands.run("sort", background=True, stdin=True)
    piped.send_stdin("before\n")
    terminal = sandbox.pty.create(SIZE)
    sandbox.pty.send_stdin(terminal.pid, b"kept=$((6 * 7))\n")
    timed = sandbox.commands.run("sleep 60", background=True, timeout=timeout)
    return piped.pid, terminal.pid, timed.pid


def finish_three(sandbox, piped, terminal, timed):
    command = sandbox.commands.connect(piped)
    command.send_stdin("after\n")
    command.close_stdin()
    assert command.wait().stdout == "after\nbefore\n"
    screen = Screen(sandbox, sandbox.pty.connect(terminal))
    screen.type("echo $kept\n")
    screen.expect("42\r\n")
    with pytest.raises(e2b.CommandExitException, match="-1"):
        sandbox.commands.connect(timed, timeout=patient(30)).wait()


@as_caller
@pytest.mark.slow
def test_input_terminals_and_what_is_left_of_a_timeout_outlast_a_pause(sandbox):
    pids = start_three(sandbox, timeout=patient(4))
    sandbox.pause()
    time.sleep(patient(4) + 0.2)
    sandbox.connect()
    assert pids[-1] in [listed.pid for listed in sandbox.commands.list()]
    finish_three(sandbox, *pids)


def test_input_terminals_and_timeouts_outlast_their_server(caller, point_sdk):
    with caller.serve() as server:
        point_sdk(server)
        sandbox = e2b.Sandbox.create()
        pids = start_three(sandbox, timeout=2)
        server.process.kill()
        server.process.wait()
    with caller.serve() as server:
        point_sdk(server)
        with e2b.Sandbox.connect(sandbox.sandbox_id) as adopted:
            finish_three(adopted, *pids)
