"""A proxy in front of the real API server, which misbehaves in the ways that its docs allow."""

import contextlib
import http.client
import http.server
import json
import socket
import ssl
import threading
import time

from cluster.node import ADDRESS, API_PORT


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def refuse(self, code, reason, **headers):
        body = json.dumps({"kind": "Status", "code": code, "reason": reason}).encode()
        self.send_response(code)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def relay(self):
        meddler = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        meddler.requests.append((time.monotonic(), self.command, self.path))
        if self.headers["Authorization"] != f"Bearer {meddler.token}":
            return self.refuse(401, "Unauthorized")
        if (fault := meddler.take_fault(self.command, self.path)) == "busy":
            return self.refuse(429, "TooManyRequests", Retry_After=2)
        if fault == "conflict":
            return self.refuse(409, "Conflict")
        upstream = http.client.HTTPSConnection(ADDRESS, API_PORT, context=meddler.as_admin)
        with contextlib.closing(upstream):
            kind = {"Content-Type": self.headers.get("Content-Type", "application/json")}
            upstream.request(self.command, self.path, body, kind)
            response = upstream.getresponse()
            self.close_connection = fault == "lost answer"
            if not self.close_connection:
                self.pass_on(response, upstream.sock)

    def pass_on(self, response, source):
        meddler, is_watch = self.server, "watch=1" in self.path
        self.send_response(response.status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if is_watch:
            meddler.watches.append(source)
        with contextlib.suppress(OSError, http.client.HTTPException):
            while line := response.readline():
                if not (is_watch and meddler.is_deaf):
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        if is_watch:
            expired = {"type": "ERROR", "object": {"kind": "Status", "code": 410}}
            line = json.dumps(expired).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PATCH = do_DELETE = relay


class Meddler(http.server.ThreadingHTTPServer):
    def __init__(self, node, token):
        super().__init__(("127.0.0.1", 0), Handler)
        at = node.folder
        own = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        own.load_cert_chain(at / "api.crt", at / "api.key")
        self.socket = own.wrap_socket(self.socket, server_side=True)
        self.as_admin = ssl.create_default_context(cafile=at / "ca.crt")
        self.as_admin.load_cert_chain(at / "admin.crt", at / "admin.key")
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.token, self.requests, self.faults, self.watches = token, [], [], []
        self.is_deaf = False  # watches lose their events
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *args):
        """Its client may leave at any time."""

    def take_fault(self, method, path):
        """`faults` has (method, part of the path, fault), and each happens once."""
        for entry in self.faults:
            if entry[0] == method and entry[1] in path:
                self.faults.remove(entry)
                return entry[2]
        return None

    def expire_watches(self):
        self.is_deaf = False
        while self.watches:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self.watches.pop(), socket.SHUT_RDWR)

    def __exit__(self, *exception):
        self.shutdown()
        self.expire_watches()
        self.server_close()
