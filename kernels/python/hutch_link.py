"""The kernel's socket to the agent. src/agent/kernel.h lists the messages."""

from __future__ import annotations

import array
import os
import socket
from typing import NamedTuple

FD = 3


class Settings(NamedTuple):
    """What a cold start of this kernel would have been given."""

    uid: int
    gid: int
    groups: list[int]
    cwd: str
    env: dict[str, str]
    stdout: int
    stderr: int


def receive_with_fds(sock: socket.socket, size: int, most: int) -> tuple[bytes, list[int]]:
    fds = array.array("i")
    data, extras, _, _ = sock.recvmsg(size, socket.CMSG_SPACE(most * fds.itemsize))
    for _, _, packed in extras:
        fds.frombytes(packed)
    return data, list(fds)


def to_env(variables: list[bytes]) -> dict[str, str]:
    pairs = (os.fsdecode(variable).partition("=") for variable in variables)
    return {name: value for name, _, value in pairs}


class Link:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=FD)
        self.socket.set_inheritable(False)

    def receive(self, start: bytes = b"") -> list[bytes]:
        """The strings of the next message. The agent sends no other until that is answered."""
        data = bytearray(start)
        while (header := data.find(b"\n")) < 0 or len(data) <= header + int(data[:header]):
            piece = self.socket.recv(65536 if data else 4096)
            if not piece:
                os._exit(0)
            data += piece
        return bytes(data[header + 1 : -1]).split(b"\0")

    def receive_settings(self) -> Settings:
        start, (stdout, stderr) = receive_with_fds(self.socket, 1, 2)
        ids, cwd, *variables = self.receive(start)
        uid, gid, *groups = (int(number) for number in ids.split())
        return Settings(uid, gid, groups, os.fsdecode(cwd), to_env(variables), stdout, stderr)

    def receive_cell(self) -> tuple[str | None, dict[str, str]]:
        """With None for code, the sandbox has been copied, and the variables are to be kept."""
        *variables, _, code = self.receive()
        if variables[:1] == [b"="]:
            return None, to_env(variables[1:])
        return code.decode(), to_env(variables)

    def send(self, line: str) -> None:
        self.socket.sendall(line.encode() + b"\n")
