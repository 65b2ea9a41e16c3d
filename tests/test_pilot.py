"""The real hutch-pilot, with the test as its host, its driver and its guest's kernel.

It runs in namespaces of its own, with no network. The numbers are those of src/link's headers.
"""

import contextlib
import errno
import fcntl
import socket
import struct
import subprocess

import pytest
from test_run_names import frame

HELLO, DONE, ENTRY, BOOT, SAVE, CONTINUE, MEASURE, FOLLOW = 1, 4, 7, 112, 113, 114, 115, 116
PARK, TELL, OPEN, RESET = 3, 5, 6, 8
SHARE, DNS = 2, 4
ORDER_DONE, ORDER_USAGE, ORDER_MEASURE = 64, 65, 5
VERSION, ERRNO, MESSAGE, REQUEST, RUNNER, MEASURES = 1, 3, 4, 128, 129, 180
QEMU, RUNSC = 1, 4
FOLLOWER, ASKER = 1, 2


def number(value):
    return struct.pack(">Q", value)


class Peer:
    def __init__(self, sock):
        self.sock = sock
        sock.settimeout(30)

    def say(self, *args, **options):
        self.sock.sendall(frame(*args, **options))

    def read(self, size):
        data = b""
        while len(data) < size:
            data += self.sock.recv(size - len(data)) or pytest.fail("the pilot has hung up")
        return data

    def next(self):
        size, stream, kind, _ = struct.unpack(">IIBB", self.read(10))
        body, fields = self.read(size), {}
        while body:
            tag, size = struct.unpack(">BI", body[:5])
            fields[tag], body = body[5 : 5 + size], body[5 + size :]
        return stream, kind, fields

    def hear(self, kind, stream=None):
        while True:
            found = self.next()
            if found[1] == kind and stream in (None, found[0]):
                return found[2]


class Pilot:
    def __init__(self, stack, program):
        self.stack = stack
        (_, agent), (control, theirs) = self.pair(), self.pair()
        self.driver, line = self.pair(socket.SOCK_SEQPACKET)
        self.driver.settimeout(30)
        fds = [sock.fileno() for sock in (agent, theirs, line)]
        script = 'exec "$0" 3<&{} 4<&{} 5<&{}'.format(*fds)
        walls = ["unshare", "-Urnpf", "--mount-proc", "--kill-child"]
        self.process = stack.enter_context(
            subprocess.Popen([*walls, "bash", "-c", script, program], pass_fds=fds)
        )
        stack.callback(self.process.kill)
        for sock in agent, theirs, line:
            sock.close()
        self.host, self.guest = Peer(control), None
        self.host.say(0, HELLO, (VERSION, 1))
        self.host.say(FOLLOWER, FOLLOW)

    def pair(self, kind=socket.SOCK_STREAM):
        """Above the numbers that the pilot wants its own at."""
        made = []
        for sock in socket.socketpair(type=kind):
            with sock:
                moved = fcntl.fcntl(sock, fcntl.F_DUPFD_CLOEXEC, 10)
            made.append(self.stack.enter_context(socket.socket(fileno=moved)))
        return made

    def drive(self, *fields, fds=()):
        self.driver.recv(65536)
        socket.send_fds(self.driver, [frame(0, 0, (REQUEST, 0), *fields)[10:]], fds)

    def connect(self):
        ours, theirs = self.pair()
        with theirs:
            self.drive(fds=[theirs.fileno()])
        self.guest = Peer(ours)
        self.guest.say(0, HELLO, *self.guest.hear(HELLO).items())

    def obey(self, *fields):
        self.guest.hear(TELL)
        self.guest.say(ORDER_DONE, TELL, *fields)

    def boot(self, runner=QEMU):
        self.host.say(ASKER, BOOT, (RUNNER, runner))
        self.connect()
        self.obey()
        self.obey()
        assert self.host.hear(DONE, ASKER) == {}

    def fail_to_save(self):
        self.host.say(ASKER, SAVE)
        self.obey()
        self.guest.hear(PARK)
        self.guest.say(0, PARK)
        self.drive((ERRNO, errno.ENOSPC), (MESSAGE, b"the disk is full"))
        assert self.host.hear(DONE, ASKER)[MESSAGE] == b"the disk is full"

    def go_on(self):
        self.host.say(ASKER, CONTINUE)
        self.connect()
        self.obey()
        self.obey()
        assert self.host.hear(DONE, ASKER) == {}

    def refusals(self):
        """The tunnels that have been reset by the time that a request has been answered."""
        self.guest.say(ORDER_USAGE, TELL)
        self.host.hear(ENTRY, FOLLOWER)
        self.host.say(ASKER, MEASURE)
        found = []
        while (said := self.guest.next())[:2] != (ORDER_MEASURE, TELL):
            found += [said[0]] if said[1] == RESET else []
        return found

    def cause(self):
        text = self.host.hear(DONE, FOLLOWER)[MESSAGE].decode()
        assert self.process.wait(30) == 125
        return text


@pytest.fixture
def program(prefix):
    return prefix / "libexec/hutch/guest/hutch-pilot"


@pytest.fixture
def pilot(program):
    with contextlib.ExitStack() as stack:
        yield Pilot(stack, program)


@pytest.mark.parametrize(("runner", "refused"), [(QEMU, []), (RUNSC, [2])])
def test_only_a_microvm_is_given_a_file_server(pilot, runner, refused):
    pilot.boot(runner)
    pilot.guest.say(2, OPEN, fd_count=SHARE)
    assert pilot.refusals() == refused


def test_a_guest_gets_eight_file_servers(pilot):
    pilot.boot()
    for tunnel in range(2, 20, 2):
        pilot.guest.say(tunnel, OPEN, fd_count=SHARE)
    assert pilot.refusals() == [18]


def test_of_a_guests_measures_only_the_numbers_are_passed_on(pilot):
    pilot.boot()
    pilot.host.say(ASKER, MEASURE)
    pilot.obey((MEASURES, 7), (MESSAGE, b"x" * 60_000))
    passed = pilot.host.hear(DONE, ASKER)
    assert passed[MEASURES] == number(7)
    assert MESSAGE not in passed


@pytest.mark.parametrize(
    "said",
    [frame(ORDER_DONE, TELL), frame(ORDER_MEASURE, TELL), frame(0, PARK), b"\xff" * 10],
    ids=["an answer to nothing", "an order", "parking by itself", "a huge frame"],
)
def test_a_guest_that_speaks_out_of_turn_is_ended(pilot, said):
    pilot.boot()
    assert pilot.refusals() == []
    pilot.guest.say(ORDER_DONE, TELL)
    pilot.host.hear(DONE, ASKER)
    pilot.guest.sock.sendall(said)
    assert "the sandbox's kernel broke the protocol" in pilot.cause()


def test_a_guest_that_asks_and_never_reads_is_ended(pilot):
    pilot.boot()
    with contextlib.suppress(ConnectionError):
        for _ in range(100):
            pilot.guest.sock.sendall(frame(2, OPEN, fd_count=DNS) * 20_000)
    assert "without reading the replies" in pilot.cause()


def test_a_drivers_last_word_explains_its_end(pilot):
    pilot.boot()
    pilot.fail_to_save()
    pilot.driver.close()
    assert pilot.cause() == "the disk is full"


def test_a_failure_that_was_got_over_explains_no_later_end(pilot):
    pilot.boot()
    pilot.fail_to_save()
    pilot.go_on()
    pilot.driver.close()
    assert pilot.cause() == "the sandbox's virtual machine has ended"


def test_a_pilot_does_not_run_outside_the_walls(program):
    done = subprocess.run([program], capture_output=True, text=True, timeout=30, check=False)
    assert (done.returncode, "inside a sandbox" in done.stderr) == (125, True)
