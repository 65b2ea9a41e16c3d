"""MCP and the dashboard."""

import contextlib
import functools
import json
import shutil
import subprocess
import time
from typing import Any

from bench.api import Client
from bench.gateway import MissingProgramError
from bench.launch import BenchError, Launcher

INITIALIZE = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}


def find(program: str) -> str:
    if not (path := shutil.which(program)):
        raise MissingProgramError(f"{program} is not installed")
    return path


class Tools:
    def __init__(self, hutch: Launcher, client: Client, stack: contextlib.ExitStack) -> None:
        self._hutch, self._client, self._stack = hutch, client, stack

    def mcp_initialize(self) -> float:
        argv, pipe = [self._hutch.argv[0], "mcp"], subprocess.PIPE
        start = time.perf_counter()
        with subprocess.Popen(argv, env=self._hutch.env, stdin=pipe, stdout=pipe, bufsize=0) as mcp:
            assert mcp.stdin and mcp.stdout
            mcp.stdin.write(json.dumps(INITIALIZE).encode() + b"\n")
            answer = mcp.stdout.read(65536)
            seconds = time.perf_counter() - start
        if b'"serverInfo"' not in answer:
            raise BenchError(f"hutch mcp answered {answer!r}")
        return seconds

    def bare_node(self) -> float:
        argv = [find("node"), "-e", "0"]
        start = time.perf_counter()
        subprocess.run(argv, env=self._hutch.env, check=True)
        return time.perf_counter() - start

    @functools.cached_property
    def _page(self) -> Any:
        try:
            from playwright.sync_api import sync_playwright
        except ImportError:
            raise MissingProgramError("this Python has no playwright") from None
        playwright = self._stack.enter_context(sync_playwright())
        page = playwright.chromium.launch(executable_path=find("chromium")).new_page()
        page.goto(self._client.url)
        page.get_by_label("API key").fill(self._client.key)
        page.keyboard.press("Enter")
        page.get_by_text("Cores in use").wait_for()
        return page

    def dashboard_among(self, count: int) -> float:
        """Loading the list, finding the oldest sandbox, and opening it. The best of five."""
        page, times = self._page, []
        home = page.url.partition("#")[0]
        with self._client.sandboxes(count) as made:
            oldest = made[0]["sandboxID"]
            for _ in range(5):
                page.goto("about:blank")
                start = time.perf_counter()
                page.goto(home)
                page.get_by_text(f"of {count}").wait_for()
                page.get_by_role("searchbox").fill(oldest)
                page.locator(f"#to-{oldest}").click()
                page.get_by_text("created from the template").wait_for()
                times.append(time.perf_counter() - start)
            page.goto(home)
        return min(times)
