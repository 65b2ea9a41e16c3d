"""WebSockets to a host that has a secret."""

import base64
import contextlib
import hashlib
import time

import pytest
from conftest import fresh_hutch
from injecting import (
    HOST,
    PYTHON,
    REAL_BEARER,
    STARS,
    VALUE,
    Site,
    ask,
    received,
)
from injecting import site as site
from injecting import trusted as trusted
from mocks import Authority

WEBSOCKET_CLIENT = r"""
import base64, http.client, os, socket, ssl, sys
host, port = sys.argv[1].split(":")
link = ssl.create_default_context().wrap_socket(
    socket.create_connection((host, int(port))), server_hostname=host)
link.sendall((
    f"GET /live HTTP/1.1\r\nHost: {sys.argv[1]}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n"
    f"Sec-WebSocket-Version: 13\r\nAuthorization: Bearer {os.environ['TOKEN']}\r\n\r\n").encode())
reader = link.makefile("rb")
assert reader.readline().split()[1] == b"101"
assert http.client.parse_headers(reader)["Sec-WebSocket-Accept"]
for line in sys.stdin:
    text, mask = line.strip().encode(), os.urandom(4)
    masked = bytes(byte ^ mask[at % 4] for at, byte in enumerate(text))
    link.sendall(bytes([0x81, 0x80 | len(text)]) + mask + masked)
    print(reader.read(reader.read(2)[1]).decode(), flush=True)
"""


def websocket_echo(handler, request):
    """Echoes short frames, and answers "who" with the credential."""
    key = request.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    handler.send_response(101)
    handler.send_header("Upgrade", "websocket")
    handler.send_header("Connection", "Upgrade")
    handler.send_header(
        "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
    )
    handler.end_headers()
    while head := handler.rfile.read(6):
        masked = handler.rfile.read(head[1] & 0x7F)
        text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(masked))
        text = request.headers["Authorization"].encode() if text == b"who" else text
        handler.wfile.write(bytes([0x81, len(text)]) + text)


@contextlib.contextmanager
def websocket(site, timeout=120):
    site.hutch.write(site.hutch.project / "client.py", WEBSOCKET_CLIENT)
    with (
        site.mock(websocket_echo) as mock,
        site.start(f"{PYTHON} client.py {mock.host}", *mock.flags, timeout=timeout) as process,
    ):
        yield process
    assert received(mock) == [REAL_BEARER]


def test_frames_pass_at_once_and_are_redacted(site):
    with websocket(site) as process:
        assert ask(process, "first") == "first"
        assert ask(process, "who") == f"Bearer {STARS}"
        # What might be the start of the value must not be held back.
        assert ask(process, VALUE[:4]) == VALUE[:4]


@pytest.fixture(scope="session")
def websocket_that_idles(prefix, identities, workspace):
    """Other tests fill the three minutes, so a failure shows as an error after the last of them."""
    with fresh_hutch(prefix, identities, workspace, "caller") as hutch:
        authority = Authority(hutch.folder / "authority")
        with websocket(Site(hutch, authority, authority.issue(HOST)), timeout=24 * 3600) as process:
            first = ask(process, "first")
            due = time.monotonic() + 180
            yield first
            time.sleep(max(due - time.monotonic(), 0))
            assert ask(process, "second") == "second", "an idle WebSocket was cut"


@pytest.mark.slow
@pytest.mark.plain
def test_a_websocket_stays_open_for_three_idle_minutes(websocket_that_idles):
    assert websocket_that_idles == "first"
