"""Starts programs with as little of Python's own time in the figure as it allows."""

import dataclasses
import os
import shlex
import time
from collections.abc import Mapping, Sequence


class BenchError(Exception):
    """Something went wrong, so no figure can be trusted."""


@dataclasses.dataclass(frozen=True)
class Launcher:
    """A sandbox's command line, up to where the command goes."""

    argv: Sequence[str]
    env: Mapping[str, str]
    # Descriptors that the program inherits and reads from the start.
    inputs: Sequence[int] = ()

    def time_exit(self, *command: str) -> float:
        """The seconds until the sandbox has exited."""
        start, pid = self.spawn(command)
        status = os.waitpid(pid, 0)[1]
        seconds = time.perf_counter() - start
        self._check(command, status)
        return seconds

    def time_output(self, *command: str) -> tuple[float, str]:
        """The seconds until the first line of output, and all of the output."""
        reader, writer = os.pipe()
        with open(reader, "rb") as stream:
            try:
                start, pid = self.spawn(command, stdout=writer)
            finally:
                os.close(writer)
            first = stream.readline()
            seconds = time.perf_counter() - start
            output = first + stream.read()
        self._check(command, os.waitpid(pid, 0)[1])
        return seconds, output.decode()

    def output(self, *command: str) -> str:
        return self.time_output(*command)[1]

    def spawn(
        self, command: Sequence[str], stdin: int | None = None, stdout: int | None = None
    ) -> tuple[float, int]:
        """The time just before, and the pid."""
        argv = [*self.argv, "--", *command]
        with open(os.devnull, "r+b", buffering=0) as null:
            # No terminal: either program would treat one specially.
            copies = [(stdin or null.fileno(), 0), (stdout or null.fileno(), 1)]
            for fd in self.inputs:
                os.lseek(fd, 0, os.SEEK_SET)
                copies.append((fd, fd))  # clears close-on-exec
            actions = [(os.POSIX_SPAWN_DUP2, old, new) for old, new in copies]
            start = time.perf_counter()
            return start, os.posix_spawn(argv[0], argv, self.env, file_actions=actions)

    def _check(self, command: Sequence[str], status: int) -> None:
        if status != 0:
            shown = shlex.join([self.argv[0], "...", *command])[:200]
            raise BenchError(f"`{shown}` ended with status {os.waitstatus_to_exitcode(status)}")
