"""The official Python MCP client, made synchronous; and one that sends any line."""

import contextlib
import json
import subprocess

import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

TOOLS = ["run_code", "run_command", "read_file", "write_file", "list_files", "expose_port", "reset"]


def text_of(result):
    return "\n".join(part.text for part in result.content if part.type == "text")


class Session:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def tools(self):
        return self.portal.call(self.client.list_tools).tools

    def call(self, tool, **arguments):
        return self.portal.call(self.client.call_tool, tool, arguments)

    def says(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert not result.is_error, text_of(result)
        return text_of(result)

    def refuses(self, tool, **arguments):
        result = self.call(tool, **arguments)
        assert result.is_error, text_of(result)
        return text_of(result)


@contextlib.contextmanager
def connect(transport, **options):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(transport, **options)) as client,
    ):
        yield Session(portal, client)


def over_stdio(hutch, *words, env=None, **options):
    command, *args = hutch.identity.wrap([hutch.program, *map(str, words)])
    where = {"env": hutch.env | (env or {}), "cwd": hutch.project}
    return connect(StdioServerParameters(command=command, args=args, **where), **options)


def over_http(server, path="/mcp", key=None, **options):
    http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {key or server.key}"}, timeout=120)
    url = f"http://{server.host}:{server.port}{path}"
    return connect(streamable_http_client(url, http_client=http), **options)


def request(number, method, **params):
    return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}


def tool_call(number, tool, **arguments):
    return request(number, "tools/call", name=tool, arguments=arguments)


class Lines:
    def __init__(self, process):
        self.process = process

    def send(self, message):
        line = message if isinstance(message, str) else json.dumps(message)
        print(line, file=self.process.stdin, flush=True)

    def ask(self, message):
        self.send(message)
        return json.loads(self.process.stdout.readline())


@contextlib.contextmanager
def by_lines(hutch, *flags):
    with hutch.start("mcp", *flags, stdin=subprocess.PIPE) as process:
        yield Lines(process)
        process.terminate()
        assert process.wait(60) == 0, process.stderr.read()
