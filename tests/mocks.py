"""Servers and certificates that stand in for the hosts a sandbox talks to."""

import contextlib
import dataclasses
import email.message
import http.server
import ipaddress
import secrets
import socket
import socketserver
import ssl
import subprocess
import threading
from pathlib import Path


def alternative_name(name):
    try:
        return f"IP:{ipaddress.ip_address(name)}"
    except ValueError:
        return f"DNS:{name}"


class Authority:
    """A certificate authority that passes strict X.509 checks. `pem` is its certificate."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.pem, self._key = self._create(
            "authority",
            ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign,cRLSign"],
        )

    def issue(self, *names):
        """The paths of a server certificate for these names or addresses, and of its key."""
        extensions = [
            "basicConstraints=critical,CA:FALSE",
            "keyUsage=critical,digitalSignature",
            "extendedKeyUsage=serverAuth",
            "subjectAltName=" + ",".join(map(alternative_name, names)),
        ]
        return self._create("server", extensions, "-CA", self.pem, "-CAkey", self._key)

    def _create(self, kind, extensions, *signer):
        name = f"mock-{kind}-{secrets.token_hex(4)}"
        certificate, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", *signer]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        command += ["-out", certificate, "-keyout", key]
        for extension in extensions:
            command += ["-addext", extension]
        subprocess.run(command, check=True, capture_output=True)
        certificate.chmod(0o644)
        return certificate, key


class Mock(socketserver.ThreadingTCPServer):
    """Has `port`, `requests`, and `connections`, the number accepted so far."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 2048

    def __init__(self, function, tls, address, port):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), None)
        self.port = self.server_address[1]
        self.requests = []
        self.connections = 0
        self._function = function
        self._context = tls
        if isinstance(tls, tuple):
            self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._context.load_cert_chain(*tls)

    def process_request(self, request, client_address):
        self.connections += 1
        super().process_request(request, client_address)

    def finish_request(self, request, client_address):
        # Peers hang up and refuse certificates on purpose.
        with contextlib.suppress(OSError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not self._context:
                self._function(request)
                return
            with self._context.wrap_socket(request, server_side=True) as secured:
                self._function(secured)


@contextlib.contextmanager
def running(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def tcp_mock(function, tls=None, address="127.0.0.1", port=0):
    """Calls `function(socket)` in a thread for each connection, and then closes it.

    `tls` is what `Authority.issue` returned, or an `ssl.SSLContext`.
    """
    return running(Mock(function, tls, address, port))


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: email.message.Message
    body: bytes
    trailers: list


class RequestHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection, server, handler):
        self._handler = handler
        super().__init__(connection, ("", 0), server)

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def log_message(self, *_):
        pass

    def reply(self, status=200, body=b"ok", headers=None):
        """Sends a whole response."""
        data = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def _read(self, size):
        data = self.rfile.read(size)
        if len(data) < size:
            raise ConnectionError("the body was cut short")
        return data

    def _line(self):
        line = self.rfile.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError("the body was cut short")
        return line.strip()

    def _body(self):
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self._read(int(self.headers.get("Content-Length", 0))), []
        chunks = []
        while size := int(self._line().partition(b";")[0], 16):
            chunks.append(self._read(size))
            self._line()
        return b"".join(chunks), list(iter(self._line, b""))

    def _serve(self):
        # Not self.path, which has its leading slashes merged.
        target = self.requestline.split()[1]
        request = Request(self.command, target, self.headers, *self._body())
        self.server.requests.append(request)
        if self._handler:
            self._handler(self, request)
        else:
            self.reply()


@contextlib.contextmanager
def http_mock(handler=None, tls=None, address="127.0.0.1", port=0):
    """An HTTP/1.1 server that adds each request that arrives whole to `requests`.

    It answers 200 "ok", unless `handler(request_handler, request)` answers instead, most simply
    by `request_handler.reply(status, body, headers)`.
    """
    server = Mock(lambda sock: RequestHandler(sock, server, handler), tls, address, port)
    with running(server):
        yield server
