"""`hutch run` and `hutch exec` with a kernel of their own: streams, terminals, signals and ports.

A boot is dear, so most tests share one run. What `exec` passes crosses the link as a run's does.
"""

import contextlib
import hashlib
import os
import random
import re
import signal
import subprocess
import termios
from pathlib import Path

import pytest
from conftest import fresh_hutch
from harness import patient, wait_until
from levels import at_gvisor, at_own_kernel
from mocks import tcp_mock
from networking import RESET, allowed, echo, guest, mapped
from terminal import Terminal
from test_network_ports import SERVE, exchange, free_ports

pytestmark = [at_own_kernel, pytest.mark.slow]

SMALL = "--memory=256M"
EXEC = "exec", "work", "--"
EVERY_BYTE = bytes(range(256)) + b"\r\n\n\r\x04\x03" + random.Random(1).randbytes(600_000)


@pytest.fixture(scope="module")
def run(level, prefix, identities, workspace):
    """A named run of networking.py's guest, with ways in and out."""
    with (
        fresh_hutch(prefix, identities, workspace, "caller") as hutch,
        tcp_mock(echo) as named,
        tcp_mock(echo) as other,
    ):
        (published,) = free_ports(1)
        flags = [SMALL, "--name=work", f"--publish={published}:8000", f"--host-port={named.port}"]
        with guest(hutch, *flags, *allowed(f"api.test:{other.port}"), *mapped("no.test")) as made:
            made.hutch, made.published, made.named, made.other = hutch, published, named, other
            yield made


@pytest.fixture
def terminal():
    with Terminal() as made:
        yield made


def shell(hutch, script):
    """Runs a script on the host, in which `$EXEC` stands for `hutch exec work --`."""
    return subprocess.run(
        ["bash", "-c", script],
        env=hutch.env | {"EXEC": " ".join([hutch.program, *EXEC])},
        cwd=hutch.project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=patient(60),
        check=False,
    )


def expect(terminal, wanted):
    return terminal.expect(wanted, patient(30))


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def below_driver(pid):
    """The VMM of the hutch that has this pid, and whatever that has started."""
    names = {child: Path(f"/proc/{child}/comm").read_text() for child in descendants(pid)}
    return descendants(next(child for child, name in names.items() if name == "hutch-driver\n"))


def test_the_kernel_is_not_the_hosts(run):
    assert run.eval("os.uname().version") != os.uname().version


def test_pipes_carry_every_byte_and_the_exit_code(run):
    done = run.hutch(*EXEC, "sh", "-c", "tee /dev/stderr; exit 3", input=EVERY_BYTE, text=False)
    digests = [hashlib.sha256(data).digest() for data in (done.stdout, done.stderr)]
    assert (done.returncode, digests) == (3, [hashlib.sha256(EVERY_BYTE).digest()] * 2)


def test_stdout_and_stderr_stay_in_order_when_merged(run):
    done = shell(run.hutch, "$EXEC sh -c 'for i in 1 3 5 7; do echo $i; echo -$i >&2; done' 2>&1")
    assert done.stdout.split() == ["1", "-1", "3", "-3", "5", "-5", "7", "-7"]


def test_output_that_is_still_on_its_way_at_the_end_is_delivered(run):
    """More than the host's pipes hold, and something is left that keeps the guest's open."""
    script = "head -c 300000 /dev/zero; sleep 60 & touch /tmp/written"
    with run.hutch.start(*EXEC, "sh", "-c", script) as process:
        wait_until(lambda: run.eval("os.path.exists('/tmp/written')"), "all is written")
        assert len(process.stdout.read()) == 300000
        assert process.wait(patient(30)) == 0


def test_a_reader_that_leaves_ends_the_command_with_sigpipe(run):
    assert shell(run.hutch, "$EXEC yes | head -1; echo ${PIPESTATUS[0]}").stdout == "y\n141\n"


@pytest.mark.parametrize("group", ["seq 3 | {}", "seq 3 > list; {} < list"], ids=["pipe", "file"])
def test_input_that_is_not_read_is_left_for_the_next_reader(run, group):
    body = "{ $EXEC sleep 0.2; $EXEC sh -c 'read -r line; echo guest $line'; cat; }"
    assert shell(run.hutch, group.format(body)).stdout == "guest 1\n2\n3\n"


def test_signals_reach_the_command(run):
    script = "trap 'echo caught' USR1; echo up; while :; do sleep 0.1; done 2> /dev/null"
    with run.hutch.start(*EXEC, "sh", "-c", script) as process:
        assert process.stdout.readline() == "up\n"
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "caught\n"
        process.terminate()
        assert process.wait(patient(30)) == 128 + signal.SIGTERM


def test_lines_typed_at_the_head_of_a_pipeline_are_echoed_once(run, terminal, level):
    """The terminals of Debian's gVisor have no end of file."""
    script = f"echo up >&2; {'head -1' if level.name == 'gvisor' else 'cat'}; echo end >&2"
    with terminal.start(run.hutch, *EXEC, "sh", "-c", script, stdout=subprocess.PIPE) as process:
        assert expect(terminal, b"up\r\n") == b""
        terminal.type(b"one\n")
        assert process.stdout.readline() == "one\n"
        terminal.type(b"\x04")
        assert expect(terminal, b"end\r\n") == b"one\r\n"
        assert process.wait(patient(30)) == 0


def test_a_command_in_a_pipeline_gets_the_keyboard_once_it_changes_the_modes(run, terminal):
    script = "stty raw -echo; head -c1; stty sane"
    with terminal.start(run.hutch, *EXEC, "sh", "-c", script, stdout=subprocess.PIPE) as process:
        wait_until(lambda: not terminal.modes[3] & termios.ICANON, "hutch has the keyboard")
        terminal.type(b"k")
        assert process.communicate(timeout=patient(30))[0] == "k"


def test_a_published_port_is_reached_from_the_host(run):
    assert exchange(run.published) == b""
    run.do(SERVE)
    run.do("serve('127.0.0.1', 8000)")
    assert exchange(run.published, b"abc" * 200_000) == b"hello\n" + b"ABC" * 200_000


def test_connections_go_out_by_way_of_the_gateway(run):
    for host, mock in ("localhost", run.named), ("api.test", run.other):
        run.do(f"sock = connect('{host}', {mock.port}); sock.sendall(bytes(100_000))")
        run.do("sock.shutdown(socket.SHUT_WR)")
        assert run.eval("drain(sock) == bytes(100_000)") is True
    assert run.talk("no.test", run.other.port) == RESET
    assert run.talk("localhost", run.other.port) == RESET
    assert (run.named.connections, run.other.connections) == (1, 1)


def test_a_run_at_a_terminal(caller, terminal):
    before = terminal.modes
    script = "stty size; read x; echo got $x; stty size; exec sleep 600"
    with terminal.start(caller, "run", SMALL, "--", "sh", "-c", script) as process:
        expect(terminal, b"24 80\r\n")
        wait_until(lambda: not terminal.modes[3] & termios.ICANON, "hutch has the keyboard")
        terminal.resize(132, 43)
        terminal.type(b"ab\r")
        assert expect(terminal, b"got ab\r\n43 132\r\n") == b"ab\r\n"
        terminal.type(b"\x03")
        assert process.wait(patient(30)) == 128 + signal.SIGINT
    assert terminal.modes == before


def signal_each(pids, signal_number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal_number)


def end_by(hutch, signal_number):
    """Sends the signal to a run's VMM. Returns what hutch then says."""
    with hutch.start("run", SMALL, "--", "sh", "-c", "echo up; exec sleep 600") as process:
        assert process.stdout.readline() == "up\n"
        everything = descendants(process.pid)
        signal_each(below_driver(process.pid), signal_number)
        _, stderr = process.communicate(timeout=patient(60))
    assert process.returncode == 125, stderr
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in everything), "all is gone")
    return stderr


def test_a_vmm_that_is_killed_ends_its_run(caller):
    # gVisor may see one of its helpers die first, and end by itself.
    assert re.search("signal 9|ended with 137", end_by(caller, signal.SIGKILL))


@at_gvisor
def test_a_vmm_that_hangs_ends_its_run_but_one_that_is_stopped_with_its_pilot_does_not(caller, run):
    """The pilot is the same for a microVM, where it waits three times as long if emulated."""
    stopped = descendants(run.process.pid)
    signal_each(stopped, signal.SIGSTOP)
    try:
        assert "has hung" in end_by(caller, signal.SIGSTOP)
    finally:
        signal_each(stopped, signal.SIGCONT)
    assert run.eval("1 + 1") == 2
