"""stdin, stdout and stderr of `hutch run`: pipes, files, sockets and terminals."""

import contextlib
import hashlib
import random
import signal
import socket
import subprocess
import threading
import time

import pytest
from harness import processes_with, wait_until
from terminal import Terminal

PYTHON = ["/usr/bin/python3", "-c"]
EVERY_BYTE = bytes(range(256)) + b"\r\n\n\r\x04\x03" + random.Random(1).randbytes(1_000_000)
TO_BOTH = ["run", "--", "tee", "/dev/stderr"]


def digest(data):
    return len(data), hashlib.sha256(data).hexdigest()


def shell(hutch, script, **options):
    """Runs a script on the host, in which `$RUN` stands for `hutch run --`."""
    return subprocess.run(
        ["bash", "-c", script],
        env=hutch.env | {"RUN": f"{hutch.program} run --"},
        cwd=hutch.project,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
        **options or {"stdin": subprocess.DEVNULL},
    )


def test_pipes_carry_every_byte(hutch):
    done = hutch(*TO_BOTH, input=EVERY_BYTE, text=False)
    assert done.returncode == 0
    assert digest(done.stdout) == digest(done.stderr) == digest(EVERY_BYTE)


@pytest.mark.parametrize("size", [0, 1, 4095, 4096, 4097, 65536, 65537])
def test_piped_input_is_exact_around_buffer_sizes(caller, size):
    data = EVERY_BYTE[:size]
    assert caller("run", "--", "cat", input=data, text=False).stdout == data


def test_files_carry_every_byte_from_where_they_stand(hutch):
    source, out, err = (hutch.folder / name for name in ("in", "out", "err"))
    source.write_bytes(b"skipped" + EVERY_BYTE)
    err.write_bytes(b"kept")
    with source.open("rb", 0) as stdin, out.open("wb") as stdout, err.open("ab") as stderr:
        stdin.seek(len("skipped"))
        assert hutch(*TO_BOTH, stdin=stdin, stdout=stdout, stderr=stderr).returncode == 0
    assert digest(out.read_bytes()) == digest(EVERY_BYTE)
    assert digest(err.read_bytes()) == digest(b"kept" + EVERY_BYTE)


@pytest.mark.parametrize("blocking", [True, False])
def test_a_socket_carries_every_byte(caller, blocking):
    ours, theirs = socket.socketpair()
    ours.settimeout(60)
    theirs.setblocking(blocking)

    def send():
        ours.sendall(EVERY_BYTE)
        ours.shutdown(socket.SHUT_WR)

    with ours, caller.start("run", "--", "cat", stdin=theirs, stdout=theirs) as process:
        theirs.close()
        threading.Thread(target=send).start()
        received = b"".join(iter(lambda: ours.recv(65536), b""))
        assert process.wait(30) == 0
    assert digest(received) == digest(EVERY_BYTE)


def test_lines_pass_both_ways_while_the_command_runs(caller):
    with caller.start("run", "--", "cat", stdin=subprocess.PIPE) as process:
        for line in "one\n", "two\n", "three\n":
            print(line, end="", file=process.stdin, flush=True)
            assert process.stdout.readline() == line


def test_a_background_child_does_not_hold_up_the_end(hutch):
    marker = f"marker-{hutch.folder.name}"
    done = hutch.sh(f"(exec -a {marker} sleep 90) & echo up", "--timeout", "60s", timeout=30)
    assert (done.returncode, done.stdout, done.stderr) == (0, "up\n", "")
    assert processes_with(marker) == []


def test_a_large_burst_reaches_a_slow_reader_whole(caller):
    code = "import os, random, sys; data = random.Random(3).randbytes(20_000_000)\n"
    code += "sys.stdout.buffer.write(data); sys.stdout.flush(); os._exit(5)"
    received = bytearray()
    with caller.start("run", "--", *PYTHON, code, text=False) as process:
        while piece := process.stdout.read1(65536):
            received += piece
            time.sleep(0.003)
        assert (process.wait(30), process.stderr.read()) == (5, b"")
    assert digest(received) == digest(random.Random(3).randbytes(20_000_000))


def test_output_waits_for_a_reader_that_starts_after_the_command_has_ended(caller):
    script = "head -c 100000 /dev/zero; touch /out/ended"
    with caller.start("run", "--out", "/out:out", "--", "sh", "-c", script) as process:
        wait_until((caller.project / "out/ended").exists, "the command has ended")
        assert len(process.communicate(timeout=30)[0]) == 100_000
    assert process.returncode == 0


@pytest.mark.parametrize("redirection", ["2>&1", "> log 2>&1; cat log", "&>> log; cat log"])
def test_stdout_and_stderr_stay_in_order_when_merged(caller, redirection):
    guest = "for i in {1..1000}; do echo out $i; echo err $i >&2; done"
    done = shell(caller, f"$RUN bash -c '{guest}' {redirection}")
    assert done.stdout == "".join(f"out {i}\nerr {i}\n" for i in range(1, 1001))


def test_the_streams_can_be_opened_by_name(hutch):
    script = "cat /dev/stdin > /dev/stdout; echo two > /dev/stderr; cat <(echo three) > /dev/fd/1"
    done = hutch.sh(script, input="one\n")
    assert (done.stdout, done.stderr) == ("one\nthree\n", "two\n")


def test_a_reader_that_leaves_ends_the_command_with_sigpipe(caller):
    done = shell(caller, '$RUN seq 100000000 | head -n 1; echo "${PIPESTATUS[0]}"')
    assert (done.stdout, done.stderr) == ("1\n141\n", "")


def test_output_that_cannot_be_written_is_a_failure(caller):
    done = shell(caller, "$RUN echo lost > /dev/full")
    assert done.returncode == 125
    assert "No space left" in done.stderr


@pytest.mark.parametrize("loop", ["seq 3 | {}", "seq 3 > list; {} < list"], ids=["pipe", "file"])
def test_input_that_is_not_read_is_left_for_the_next_reader(caller, loop):
    body = 'while read -r line; do $RUN sh -c "sleep 0.05; echo $line"; done'
    assert shell(caller, loop.format(body)).stdout == "1\n2\n3\n"


@pytest.mark.parametrize("group", ["seq 3 | {}", "seq 3 > list; {} < list"], ids=["pipe", "file"])
def test_input_that_is_partly_read_goes_on_from_there(caller, group):
    body = "{ $RUN sh -c 'read -r line; echo guest $line'; cat; }"
    assert shell(caller, group.format(body)).stdout == "guest 1\n2\n3\n"


def test_input_that_never_ends_does_not_hold_up_the_end(caller):
    with caller.start("run", "--", "echo", "done", stdin=subprocess.PIPE) as process:
        assert process.wait(30) == 0
        assert process.stdout.read() == "done\n"


@contextlib.contextmanager
def timed_out_with_output_unread(hutch):
    marker = f"marker-{hutch.folder.name}"
    script = f"echo up >&2; exec -a {marker} head -c 100M /dev/zero"
    with hutch.start("run", "--timeout", "2s", "--", "bash", "-c", script) as process:
        assert process.stderr.readline() == "up\n"
        wait_until(lambda: set(processes_with(marker)) <= {process.pid}, "the guest is stopped")
        yield process


def test_a_stalled_reader_does_not_keep_the_guest_past_its_timeout(caller):
    with timed_out_with_output_unread(caller) as process:
        stdout, stderr = process.communicate(timeout=30)
    assert process.returncode == 124
    assert "stopped by the timeout" in stderr
    assert 0 < len(stdout) < 1 << 20


def test_hutch_can_be_ended_while_it_waits_for_a_stalled_reader(caller):
    with timed_out_with_output_unread(caller) as process:
        process.terminate()
        assert process.wait(30) in (124, 143)


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_streams_act_as_empty_ones(caller, closed):
    guest = "cat && echo out && echo err >&2 && exit 7"
    done = shell(caller, f"$RUN sh -c '{guest}' {closed}")
    assert done.returncode == 7
    assert done.stdout == ("" if ">&-" in closed.split() else "out\n")
    assert done.stderr == ("" if "2>&-" in closed.split() else "err\n")


@pytest.fixture
def terminal():
    with Terminal() as made:
        yield made


@pytest.mark.parametrize(
    ("redirected", "wanted"),
    [
        ([], "0 1 2"),
        (["stdin"], "1 2"),
        (["stderr"], "0 1"),
        (["stdout"], "0 2"),
        (["stdout", "stderr"], "0"),
        (["stdin", "stdout", "stderr"], ""),
    ],
)
def test_a_stream_is_a_terminal_only_if_the_callers_is(caller, terminal, redirected, wanted):
    script = "for fd in 0 1 2; do if test -t $fd; then echo $fd >> terminals; fi; done"
    found = caller.write(caller.project / "terminals", "")
    streams = dict.fromkeys(redirected, subprocess.DEVNULL)
    with terminal.start(caller, "run", "--rw", ".", "--", "sh", "-c", script, **streams) as process:
        assert process.wait(30) == 0
    assert found.read_text().split() == wanted.split()


def test_typed_input_is_edited_and_echoed_once(hutch, terminal):
    script = 'echo up; read -r line < /dev/tty; echo "got $line"; cat; echo end'
    with terminal.start(hutch, "run", "--", "sh", "-c", script) as process:
        assert terminal.expect(b"up\r\n") == b""
        terminal.type(b"hellp\x7fo\r")
        assert terminal.expect(b"got hello\r\n") == b"hellp\b \bo\r\n"
        terminal.type(b"\x04")
        assert terminal.expect(b"end\r\n") == b""
        assert process.wait(30) == 0


def test_input_typed_before_the_start_is_not_lost(caller, terminal):
    terminal.type(b"early\r")
    terminal.expect(b"early\r\n")
    with terminal.start(caller, "run", "--", "sh", "-c", 'read -r x; echo "got $x"') as process:
        terminal.expect(b"got early\r\n")
        assert process.wait(30) == 0


def test_newlines_are_translated_once_when_only_output_is_a_terminal(caller, terminal):
    command = ["run", "--", "printf", r"a\nb\nend"]
    with terminal.start(caller, *command, stdin=subprocess.DEVNULL):
        assert terminal.expect(b"end") == b"a\r\nb\r\n"


def test_the_last_output_reaches_the_terminal(caller, terminal):
    with terminal.start(caller, "run", "--", "seq", "20001"):
        assert terminal.expect(b"20001\r\n").split() == [b"%d" % i for i in range(1, 20001)]


@pytest.mark.parametrize("streams", [{}, {"stdin": subprocess.DEVNULL}], ids=["raw", "cooked"])
def test_ctrl_c_is_one_signal_that_the_command_can_survive(caller, terminal, streams):
    code = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("up")
print("first", bool(signal.sigtimedwait([signal.SIGINT], 30)))
print("second", bool(signal.sigtimedwait([signal.SIGINT], 0.3)))
"""
    with terminal.start(caller, "run", "--", *PYTHON, code, **streams) as process:
        terminal.expect(b"up\r\n")
        terminal.type(b"\x03")
        terminal.expect(b"first True\r\nsecond False\r\n")
        assert process.wait(30) == 0


def test_ctrl_c_ends_a_command_that_does_not_catch_it(caller, terminal):
    with terminal.start(caller, "run", "--", "sh", "-c", "echo up; exec sleep 60") as process:
        terminal.expect(b"up\r\n")
        terminal.type(b"\x03")
        assert process.wait(30) == 130


def test_a_resize_reaches_the_command(caller, terminal):
    code = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print(*os.get_terminal_size())
if signal.sigtimedwait([signal.SIGWINCH], 30):
    print(*os.get_terminal_size())
"""
    terminal.resize(100, 30)
    with terminal.start(caller, "run", "--", *PYTHON, code):
        assert terminal.expect(b"\r\n") == b"100 30"
        terminal.resize(132, 43)
        assert terminal.expect(b"\r\n") == b"132 43"


def test_an_interactive_shell_has_job_control(caller, terminal):
    with terminal.start(caller, "run", "--env", "PS1=ready>", "--", "bash", "--norc") as process:
        assert b"job control" not in terminal.expect(b"ready>")
        terminal.type(b"sh -c 'echo $((6 * 7)); exec sleep 60'\r")
        terminal.expect(b"42\r\n")
        terminal.type(b"\x1a")
        terminal.expect(b"Stopped")
        terminal.type(b"exec sh -c 'exit 4'\r")
        assert process.wait(30) == 4


@pytest.mark.parametrize(("ending", "status"), [("exit", 0), ("signal", 143), ("timeout", 124)])
def test_the_terminals_modes_are_restored(caller, terminal, ending, status):
    before = terminal.modes
    flags = ["--timeout", "2s"] if ending == "timeout" else []
    script = "stty raw -echo; echo up; head -c 1"
    with terminal.start(caller, "run", *flags, "--", "sh", "-c", script) as process:
        terminal.expect(b"up")
        assert terminal.modes != before
        if ending == "exit":
            terminal.type(b"x")
        elif ending == "signal":
            process.terminate()
        assert process.wait(30) == status
    assert terminal.modes == before


def test_closing_the_terminal_ends_the_command(caller, terminal):
    with terminal.start(caller, "run", "--", "sh", "-c", "echo up; exec sleep 60") as process:
        terminal.expect(b"up\r\n")
        terminal.hang_up()
        assert process.wait(30) == 128 + signal.SIGHUP


def test_a_run_in_the_background_leaves_the_keyboard_alone(caller, terminal):
    before = terminal.modes
    script = f"set -m; {caller.program} run -- sh -c 'echo up; sleep 1' & wait $!; echo end $?"
    script += '; read -r line; echo "got $line"'
    caller.program = "/bin/bash"
    with terminal.start(caller, "-c", script):
        terminal.expect(b"up\r\n")
        assert terminal.modes == before
        terminal.type(b"for the shell\r")
        terminal.expect(b"end 0\r\n")
        terminal.expect(b"got for the shell\r\n")
