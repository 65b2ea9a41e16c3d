"""The kernel's socket to the agent. src/agent/kernel.h lists the messages."""

from __future__ import annotations

import array
import os
import socket
import struct
from typing import NamedTuple

FD = 3
HEADER = struct.Struct(">cI")
PIECE_MAX = 64 * 1024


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


class Link:
    def __init__(self) -> None:
        self.socket = socket.socket(fileno=FD)
        self.socket.set_inheritable(False)

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            piece = self.socket.recv(size - len(data))
            if not piece:
                os._exit(0)
            data += piece
        return bytes(data)

    def receive(self, start: bytes = b"") -> bytes:
        _, size = HEADER.unpack(start + self._read(HEADER.size - len(start)))
        return self._read(size)

    def receive_settings(self) -> Settings:
        start, (stdout, stderr) = receive_with_fds(self.socket, HEADER.size, 2)
        ids, cwd, *variables = (os.fsdecode(item) for item in self.receive(start).split(b"\0")[:-1])
        uid, gid, *groups = (int(number) for number in ids.split())
        env = {name: value for name, _, value in (item.partition("=") for item in variables)}
        return Settings(uid, gid, groups, cwd, env, stdout, stderr)

    def send(self, kind: bytes, body: bytes = b"") -> None:
        for start in range(0, len(body) or 1, PIECE_MAX):
            piece = body[start : start + PIECE_MAX]
            self.socket.sendall(HEADER.pack(kind, len(piece)) + piece)
