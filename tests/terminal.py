"""A pseudo-terminal for a test to sit at."""

import contextlib
import fcntl
import os
import select
import struct
import termios
import time


class Terminal:
    def __init__(self):
        self.master, self.device = os.openpty()
        self.unread = b""
        self.resize(80, 24)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        os.close(self.device)

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None

    @contextlib.contextmanager
    def start(self, hutch, *args, **streams):
        """Starts hutch in the foreground, with this as its controlling terminal."""
        with hutch.start(
            *args,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.device) | streams,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(self.device, termios.TIOCSCTTY, 0),
        ) as process:
            yield process

    @property
    def modes(self):
        return termios.tcgetattr(self.device)

    def resize(self, columns, rows):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, wanted, timeout=30):
        """Reads up to and including these bytes, and returns what came before them."""
        deadline = time.monotonic() + timeout
        while wanted not in self.unread:
            ready = select.select([self.master], [], [], max(deadline - time.monotonic(), 0))[0]
            assert ready, f"waited for {wanted!r}, and saw {self.unread!r}"
            self.unread += os.read(self.master, 65536)
        before, _, self.unread = self.unread.partition(wanted)
        return before
