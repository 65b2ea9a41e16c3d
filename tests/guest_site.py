"""Runs in a sandbox: a web server on each ADDRESS:PORT[:tls] given, which misbehaves on request."""

import base64
import hashlib
import http.server
import json
import socket
import ssl
import sys
import threading
import time
import urllib.parse

PAGE = """<body>version %d<script>
const socket = new WebSocket(`ws://${location.host}/pushes`);
socket.onmessage = () => location.reload();
socket.onopen = async () => {
  const tryFetch = (...args) => fetch(...args).then((r) => r.text(), () => "blocked");
  const query = new URLSearchParams(location.search);
  const headers = {"X-API-Key": "any", "E2b-Sandbox-Id": "any", "E2b-Sandbox-Port": "49983"};
  const seen = [document.body.firstChild.data, await tryFetch(query.get("api"), {headers}),
                await tryFetch(query.get("api")), await tryFetch("/v2/sandboxes", {headers})];
  await fetch("/report", {method: "POST", body: JSON.stringify(seen)});
};
</script>"""
state = {"version": 1, "reports": [], "sent": 0, "held": 0, "requests": 0}
released, lock = threading.Event(), threading.Lock()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self.serve
        raise AttributeError(name)

    def serve(self):
        _, name, self.rest = (self.path.partition("?")[0] + "/").split("/", 2)
        state["requests"] += name != "state"
        getattr(self, f"on_{name}", self.on_dump)()

    def reply(self, body, kind="application/json"):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def pieces(self):
        left = int(self.headers.get("Content-Length", 0))
        while left and (piece := self.rfile.read1(min(left, 65536))):
            left -= len(piece)
            yield piece
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            yield self.rfile.read(size + 2)[:-2]

    def on_dump(self):
        digest = hashlib.sha256(b"".join(self.pieces())).hexdigest()
        seen = {"line": self.requestline, "headers": self.headers.items(), "digest": digest}
        self.reply(json.dumps(seen).encode())

    def on_state(self):
        self.reply(json.dumps(state).encode())

    def on_raw(self):
        self.wfile.write(urllib.parse.unquote_to_bytes(self.rest[:-1]))

    def on_echo(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for piece in self.pieces():
            self.wfile.write(piece)

    def on_flood(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(int(self.rest[:-1])):
            self.wfile.write(bytes(1 << 20))
            state["sent"] += 1

    def on_hold(self):
        with lock:
            state["held"] += 1
        released.wait(100)
        self.on_dump()

    def on_release(self):
        state["version"] += 1
        released.set()
        self.reply(b"{}")

    def on_page(self):
        self.reply((PAGE % state["version"]).encode(), "text/html")

    def on_report(self):
        state["reports"].append(json.loads(b"".join(self.pieces())))
        self.reply(b"{}")

    def switch(self):
        key = self.headers.get("Sec-WebSocket-Key", "") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", self.headers["Upgrade"])
        self.send_header("Connection", "Upgrade")
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        self.close_connection = True

    def on_tunnel(self):
        self.switch()
        self.wfile.write(json.dumps(self.headers.items()).encode() + b"\n")
        self.wfile.write(hashlib.sha256(self.rfile.read()).hexdigest().encode())

    def on_socket(self):
        self.switch()
        while (head := self.rfile.read(6)) and head[0] == 0x81:
            text = self.rfile.read(head[1] & 127)
            text = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(text)).upper()
            self.wfile.write(bytes([0x81, len(text)]) + text)
        self.wfile.write(b"\x88\x02\x03\xe8")

    def on_pushes(self):
        version = state["version"]
        self.switch()
        while version == state["version"]:
            time.sleep(0.02)
        self.wfile.write(b"\x81\x06reload")
        self.rfile.read()


def listen(place):
    address, port = place.removesuffix(":tls").rsplit(":", 1)

    class Server(http.server.ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        request_queue_size = 1024

        def server_bind(self):
            self.socket.bind(self.server_address)

        def handle_error(self, *_):
            pass

    server = Server((address, int(port)), Handler)
    if place.endswith(":tls"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("/tmp/pair.pem")
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever).start()


if __name__ == "__main__":
    threading.stack_size(256 << 10)
    for argument in sys.argv[1:]:
        listen(argument)
    print("ready", flush=True)
    threading.Event().wait()
