"""What the tests of sandboxes' ports share."""

import json
import subprocess
from pathlib import Path

from serving import Wire, encode_request

PORT = 8000
SITE = Path(__file__).with_name("guest_site.py")

# Node leaves *.localhost to the system's resolver, which need not know it.
NODE_CLIENT = """
require("dns").lookup = (name, options, done) => done(null, [{address: "127.0.0.1", family: 4}]);
const url = process.argv[1];
fetch(url + "/dump").then((response) => response.json()).then(({line}) => {
  const socket = new WebSocket(url.replace("http", "ws") + "/socket");
  socket.onopen = () => socket.send("hello");
  socket.onmessage = ({data}) => { console.log(line, data); socket.close(1000); };
  socket.onclose = ({code}) => { console.log(code); process.exit(); };
});
"""
NODE_SAYS = "GET /dump HTTP/1.1 HELLO\n1000\n"


def start_site(sandbox, *places):
    sandbox.files.write("/tmp/site.py", SITE.read_text())
    arguments = " ".join(places or [f"127.0.0.1:{PORT}"])
    command = sandbox.commands.run(f"python3 /tmp/site.py {arguments}", background=True, timeout=0)
    assert next(iter(command))[0].startswith("ready")
    command.disconnect()
    return sandbox


def request_for(sandbox, path="/dump", headers=None, method="GET", body=b"", port=PORT):
    return encode_request(method, path, {"Host": sandbox.get_host(port)} | (headers or {}), body)


def visit(server, *args, **options):
    """The status and the JSON of the response to `request_for()`."""
    with Wire(server) as wire:
        wire.send(request_for(*args, **options))
        status, body = wire.response()
    return status, json.loads(body)


def curl(*args):
    command = ["curl", "-q", "-sS", "-m", "60", *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
