"""`--name`: the kept home, and `hutch exec`, `allow`, `publish` and `names`."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess

import mocks
import pytest
from harness import processes_with, wait_until
from landlock import needs_landlock
from networking import guest, mapped, request
from walls import assert_refused

NAMED = ["--name", "work"]
HELLO, DONE, STARTED, SPAWN, SIGNAL, LIST, READ_FILE, EXPORT = 1, 4, 6, 32, 33, 34, 35, 37
VERSION, ERRNO, ARG, ENV, CWD, PID, SIGNAL_FIELD, STATUS, PATH = 1, 3, 5, 6, 7, 11, 12, 13, 14


@contextlib.contextmanager
def live(hutch, *flags, name="work"):
    """A named run that lasts until its stdin is closed."""
    command = ["run", "--name", name, *flags, "--", "sh", "-c", "echo $HUTCH_NAME; cat"]
    with hutch.start(*command, stdin=subprocess.PIPE) as process:
        process.name = process.stdout.readline().strip()
        assert process.name, process.stderr.read()
        yield process


def finish(process):
    _, stderr = process.communicate(timeout=30)
    assert process.returncode == 0 and "Sanitizer" not in stderr, stderr
    return stderr


def inside(hutch, script, name="work", **options):
    return hutch("exec", name, "--", "bash", "-c", script, **options)


def listed(hutch):
    return [line.split()[:2] for line in hutch("names").stdout.splitlines()[1:]]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as sock:
        return sock.getsockname()[1]


def test_only_a_named_home_is_kept(hutch):
    script = "echo run >> ~/log; echo run >> /tmp/log; cat ~/log /tmp/log | wc -l"
    assert [hutch.sh(script).stdout for _ in range(2)] == ["2\n", "2\n"]
    assert not hutch.state.exists()
    assert [hutch.sh(script, *NAMED).stdout for _ in range(2)] == ["2\n", "3\n"]
    assert hutch.sh(script, "--name", "other").stdout == "2\n"
    assert list(hutch.home.iterdir()) == []
    assert (hutch.state / "names/work").stat().st_mode & 0o777 == 0o700


def test_names_are_listed_and_removed_whatever_their_homes_hold(hutch):
    canary = hutch.write(hutch.folder / "canary/file", "kept")
    assert (hutch("names").returncode, hutch("names").stdout) == (0, "")
    script = f"mkdir -p ~/a/b; ln -s {canary.parent} ~/link; chmod 0 ~/a/b ~/a ~"
    assert hutch.sh(script, "--name", "old").returncode == 0
    assert hutch.sh("ls ~", "--name", "old").stdout == "a\nlink\n"
    with live(hutch) as process:
        assert listed(hutch) == [["old", "kept"], ["work", "live"]]
        assert f"{hutch.project}  sh -c" in hutch("names").stdout
        assert_refused(hutch("names", "rm", "work", "old"), "work is live")
        finish(process)
    assert listed(hutch) == [["work", "kept"]]
    assert hutch("names", "rm", "work").returncode == 0
    assert list((hutch.state / "names").iterdir()) == []
    assert canary.read_text() == "kept"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["exec"], "usage"),
        (["exec", "work", "--rw", "."], "unknown flag --rw"),
        (["exec", "absent"], "`hutch names`"),
        (["exec", "work@0"], "not a name"),
        (["exec", "../work"], "not a name"),
        (["allow"], "usage"),
        (["allow", "absent", "api.test"], "no run named absent"),
        (["publish", "work"], "usage"),
        (["publish", "work", "http"], "not PORT"),
        (["names", "rm"], "usage"),
        (["names", "rm", ".."], "not a name"),
        (["names", "rm", "absent"], "nothing is kept"),
    ],
)
def test_bad_input_is_refused_with_its_cause(caller, args, cause):
    assert_refused(caller(*args), cause)
    assert not caller.state.exists()


def test_a_name_of_another_format_is_left_alone(caller):
    caller.sh("touch ~/file", *NAMED)
    (caller.state / "names/work/format").write_text("2\n")
    assert_refused(caller.sh("true", *NAMED), "not kept in format 1")
    assert_refused(caller("names", "rm", "work"), "not kept in format 1")
    assert (caller.state / "names/work/home/file").exists()


@pytest.mark.parametrize("plant", ["ln -s {} ~/tools", "touch ~/tools"], ids=["link", "file"])
def test_what_a_guest_left_in_a_mounts_way_stops_the_start_and_is_named(hutch, plant):
    canary = hutch.mkdir(hutch.folder / "canary")
    shown = ["--ro", f"{hutch.project}:{hutch.home}/tools/bin"]
    assert hutch.sh(plant.format(canary), *NAMED).returncode == 0
    leftover = hutch.state / "names/work/home/tools"
    assert_refused(hutch.sh("echo ran", *NAMED, *shown), f"remove {leftover},")
    assert list(canary.iterdir()) == []
    leftover.unlink()
    assert hutch.sh("echo ran", *NAMED, *shown).stdout == "ran\n"


def test_strict_keeps_a_networked_setup_from_a_kept_home(caller):
    setup = ["--strict", "--setup", "true", *NAMED]
    assert_refused(caller.sh("true", *setup, "--setup-allow", "api.test"), "earlier runs")
    assert "earlier runs" not in caller.sh("true", *setup).stderr


def test_a_second_run_shares_the_home_and_gets_a_name_of_its_own(caller):
    with live(caller, "--env=WHO=first") as first, live(caller, "--env=WHO=second") as second:
        assert (first.name, second.name) == ("work", "work@2")
        assert listed(caller) == [["work", "live"], ["work@2", "live"]]
        assert inside(caller, "echo $WHO | tee ~/note").stdout == "first\n"
        assert inside(caller, "echo $WHO; cat ~/note", "work@2").stdout == "second\nfirst\n"
        assert finish(first) == ""
        assert inside(caller, "echo $WHO").stdout == "second\n"
        assert_refused(inside(caller, "true", "work@1"), "no run named work@1")
        assert "answers to work@2" in finish(second)


def test_the_name_is_free_after_sigkill(caller):
    with live(caller) as process:
        process.kill()
        process.wait(30)
    assert_refused(inside(caller, "true"), "no run named work is live")
    with live(caller) as process:
        assert process.name == "work"
        assert inside(caller, "true").returncode == 0


def test_exec_has_the_runs_variables_folder_and_walls(hutch):
    probe = "env | sort; pwd; id; ls /; touch file; cat /proc/self/cgroup; "
    probe += "grep -E '^(Cap|NoNew|Seccomp|Sig[BI])' /proc/self/status; ls /proc/self/fd"
    flags = [*NAMED, "--env", "SET=1"]
    wanted = hutch.sh(probe, *flags)
    with live(hutch, *flags) as process:
        found = inside(hutch, probe, env={"LANG": "C", "TERM": "dumb"}, cwd=hutch.home)
        finish(process)
    assert "Read-only" in wanted.stderr
    assert (found.stdout, found.stderr) == (wanted.stdout, wanted.stderr)


def test_exec_carries_streams_signals_and_the_exit_code(caller):
    data = os.urandom(1 << 20)
    with live(caller) as process:
        done = inside(caller, "cat; echo err >&2; exit 7", input=data, text=False)
        assert (done.returncode, done.stdout == data, done.stderr) == (7, True, b"err\n")
        assert caller("exec", "work", input="echo $0").stdout == "bash\n"
        assert caller("exec", "work", "no-such-program").returncode == 127
        with caller.start("exec", "work", "sh", "-c", "echo up; exec sleep 60") as second:
            assert second.stdout.readline() == "up\n"
            second.terminate()
            assert second.wait(30) == 143
        assert finish(process) == ""


@pytest.mark.parametrize("ending", ["command", "client", "run"])
def test_what_exec_started_ends_with_it(caller, ending):
    marker = f"marker-{caller.folder.name}"
    script = 'setsid bash -c "exec -a $MARKER sleep 60" & read -r'
    command = ["exec", "work", "--", "bash", "-c", script]
    with (
        live(caller, f"--env=MARKER={marker}") as process,
        caller.start(*command, stdin=subprocess.PIPE) as second,
    ):
        wait_until(lambda: processes_with(marker + "\0" + "60"), "it has started")
        if ending == "command":
            assert second.communicate("\n", timeout=30) == ("", "")
        elif ending == "client":
            second.kill()
        else:
            finish(process)
            assert second.wait(30) == 137
            assert "work has ended" in second.stderr.read()
        wait_until(lambda: not processes_with(marker + "\0" + "60"), "it is gone")
        assert ending == "run" or process.poll() is None


def test_exec_ends_though_the_run_still_holds_its_output(caller):
    with guest(caller, *NAMED) as run:
        command = ["exec", "work", "sh", "-c", "echo $$; read x; echo last"]
        with caller.start(*command, stdin=subprocess.PIPE) as second:
            run.do(f"held = open('/proc/{int(second.stdout.readline())}/fd/1', 'w')")
            assert second.communicate("\n", timeout=30) == ("last\n", "")


def test_allow_opens_one_host_of_one_live_run(hutch):
    with mocks.http_mock() as mock:
        host = f"api.test:{mock.port}"
        with guest(hutch, *NAMED, *mapped("api.test", "other.test")) as run:
            answer = run.talk("api.test", mock.port, request(host=host))
            assert f"hutch allow work {host}".encode() in answer
            wait_until(
                lambda: f"hutch allow work {host}" in hutch("allow", "work").stderr, "it shows"
            )
            assert_refused(hutch("allow", "work", host, "none"), "only be added")
            assert not run.reaches("api.test", mock.port)
            done = hutch("allow", "work", host)
            assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
            assert run.reaches("api.test", mock.port)
            assert not run.reaches("other.test", mock.port)
        assert f"--allow {host}, or while it runs, hutch allow work {host}" in run.stderr
        with guest(hutch, *NAMED, *mapped("api.test")) as run:
            assert not run.reaches("api.test", mock.port)


def test_publish_reaches_a_port_of_a_live_run(caller):
    port = free_port()
    with guest(caller, *NAMED) as run, socket.create_server(("127.0.0.1", 0)) as taken:
        run.do("server = socket.create_server(('127.0.0.1', 3000))")
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", port))
        for _ in range(2):
            done = caller("publish", "work", f"{taken.getsockname()[1]}:3000")
            assert_refused(done, "choose another port, with HOSTPORT:3000")
        assert caller("publish", "work", f"{port}:3000").returncode == 0
        with socket.create_connection(("127.0.0.1", port), 30) as sock:
            run.do("server.accept()[0].sendall(b'hello')")
            assert sock.recv(100) == b"hello"


@pytest.mark.parametrize("strict", [True, False])
def test_a_strict_run_cannot_be_given_the_whole_trifecta(caller, strict):
    flags = [f"--strict={str(strict).lower()}", "--memory=none", "--pids=none", *mapped("api.test")]
    with mocks.http_mock() as mock:
        host = f"api.test:{mock.port}"
        with live(caller, *flags):
            for change in ("allow", host), ("publish", free_port()):
                done = caller(change[0], "work", change[1])
                assert ("--strict refuses" in done.stderr) == strict
                assert done.returncode == (125 if strict else 0)
            inside(caller, f"curl -s {host}")
        assert len(mock.requests) == (0 if strict else 1)


def frame(stream, kind, *fields, fd_count=0):
    body = b""
    for tag, value in fields:
        data = struct.pack(">Q", value) if isinstance(value, int) else value
        body += struct.pack(">BI", tag, len(data)) + data
    return struct.pack(">IIBB", len(body), stream, kind, fd_count) + body


class Client:
    """Speaks to a control socket as `hutch exec` would not."""

    def __init__(self, hutch, key=None):
        record = json.loads((hutch.state / "names/work/run-1").read_text())
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(30)
        self.sock.connect(str(hutch.state / "names/work/run-1.sock"))
        self.replies = self.sock.makefile("rb")
        key_fd = os.open(key or f"/proc/{record['pid']}/fd/{record['key']}", os.O_PATH)
        socket.send_fds(self.sock, [b"K" + frame(0, HELLO, (VERSION, 1))], [key_fd])
        os.close(key_fd)

    def close(self):
        self.replies.close()
        self.sock.close()

    def ask(self, stream, kind, *fields, fds=()):
        socket.send_fds(self.sock, [frame(stream, kind, *fields, fd_count=len(fds))], fds)

    def hear(self, stream, kind):
        """The fields of the next such frame, or None if the socket is closed first."""
        with contextlib.suppress(ConnectionResetError):
            while head := self.replies.read(10):
                size, *found, _ = struct.unpack(">IIBB", head)
                body, fields = self.replies.read(size), {}
                while body:
                    tag, size = struct.unpack(">BI", body[:5])
                    fields[tag], body = int.from_bytes(body[5 : 5 + size]), body[5 + size :]
                if found == [stream, kind]:
                    return fields
        return None


def test_a_client_gets_one_command_and_nothing_else_of_the_agent(caller):
    with guest(caller, *NAMED) as run, contextlib.closing(Client(caller)) as client:
        main = run.eval("os.getpid()")
        client.ask(1, SIGNAL, (PID, main), (SIGNAL_FIELD, signal.SIGKILL))
        for kind in LIST, READ_FILE, EXPORT:
            client.ask(kind, kind, (PATH, b"/etc"))
            assert ERRNO in client.hear(kind, DONE)

        ours, theirs = socket.socketpair()
        with ours, theirs:
            words = b"sh", b"-c", b"echo $PWD $EXTRA; exec sleep 60"
            fields = [(CWD, b"/usr"), (ENV, b"EXTRA=1"), *((ARG, word) for word in words)]
            client.ask(2, SPAWN, *fields, fds=[theirs.fileno()] * 3)
            assert client.hear(2, STARTED)[PID] != main
            assert ours.recv(1000).decode() == f"{caller.project}\n"
            client.ask(3, SPAWN, *fields, fds=[theirs.fileno()] * 3)
            assert ERRNO in client.hear(3, DONE)
        client.ask(4, SIGNAL, (PID, main), (SIGNAL_FIELD, signal.SIGKILL))
        assert client.hear(2, DONE)[STATUS] == signal.SIGKILL
        assert run.eval("1 + 1") == 2


def test_seeing_the_control_socket_is_not_enough(caller):
    path = caller.state / "names/work/run-1.sock"
    with live(caller), contextlib.ExitStack() as stack:
        for key in path, "/dev/null":
            with contextlib.closing(Client(caller, key)) as client:
                assert client.hear(0, HELLO) is None
        for _ in range(12):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(path))
        with contextlib.closing(Client(caller)) as client:
            assert client.hear(0, HELLO)[VERSION] == 1


def test_a_guest_that_is_shown_the_socket_and_hutch_cannot_use_them(hutch):
    socket_path = hutch.state / "names/work/run-1.sock"
    with mocks.http_mock() as mock, live(hutch, *mapped("api.test")):
        host = f"api.test:{mock.port}"
        shown = [f"--ro={path}" for path in (hutch.prefix, hutch.state / "names")]
        shown += [f"--ro={hutch.state}/format", f"--rw={socket_path}"]
        command = [f"--env=HUTCH_HOME={hutch.state}", "--", hutch.program, "allow", "work", host]
        assert_refused(hutch("run", *shown, *command), "from inside a sandbox")
        assert "blocked" in inside(hutch, f"curl -s {host}").stdout
        assert hutch("allow", "work", host).returncode == 0
        assert inside(hutch, f"curl -s {host}").stdout == "ok"


@needs_landlock
def test_at_the_landlock_level_exec_works_and_a_guest_cannot_reach_its_own_run(hutch):
    with live(hutch, "--isolation=landlock") as process:
        assert inside(hutch, "echo kept > ~/note; exit 3").returncode == 3
        key = json.loads((hutch.state / "names/work/run-1").read_text())["key"]
        code = f"import os; os.open('/proc/{process.pid}/fd/{key}', os.O_PATH)"
        assert "PermissionError" in hutch("exec", "work", "/usr/bin/python3", "-c", code).stderr
        as_owner = hutch.identity.wrap(["/usr/bin/python3", "-c", code])
        assert subprocess.run(as_owner, timeout=30, check=False).returncode == 0
        assert_refused(hutch("publish", "work", free_port()), "loopback already")
        finish(process)
    assert hutch.sh("cat ~/note", *NAMED).stdout == "kept\n"
