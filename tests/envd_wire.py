"""The messages of envd's process service, for tests that speak it without an SDK."""

import base64
import json
import struct

ENVD_PORT = 49983
START = "/process.Process/Start"
STREAM_TYPE = {"Content-Type": "application/connect+json"}


def frame(message, flags=0):
    body = message if isinstance(message, bytes) else json.dumps(message).encode()
    return struct.pack(">BI", flags, len(body)) + body


def unframe(data):
    messages, at = [], 0
    while at < len(data):
        end = at + 5 + int.from_bytes(data[at + 1 : at + 5], "big")
        messages.append(json.loads(data[at + 5 : end]))
        at = end
    return messages


def stdout_of(messages):
    pieces = (message.get("event", {}).get("data", {}).get("stdout", "") for message in messages)
    return b"".join(map(base64.b64decode, pieces))


def start_request(script):
    return frame({"process": {"cmd": "/bin/sh", "args": ["-c", script]}})
