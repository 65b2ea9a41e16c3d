"""Runs js/sdk.test.mjs, which uses the official JavaScript SDKs."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from conftest import require

FOLDER = Path(__file__).parent / "js"
OLDEST_NODE = (22, 19)


def find_node():
    node = shutil.which(os.environ.get("HUTCH_TEST_NODE", "node"))
    version = subprocess.check_output([node, "--version"], text=True) if node else ""
    is_recent = tuple(map(int, re.findall(r"\d+", version))) >= OLDEST_NODE
    require(is_recent, "Node 22.19 or later, on PATH or named by HUTCH_TEST_NODE")
    return node


def test_the_javascript_sdks_work_unchanged(caller):
    node = find_node()
    require((FOLDER / "node_modules/e2b").is_dir(), "`npm ci` in tests/js")
    # After a failed call, an SDK's own timer can keep Node running for a minute.
    command = [node, "--test", "--test-force-exit", "--test-reporter=tap", FOLDER / "sdk.test.mjs"]
    done = caller("serve", "--", *command, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^# pass [1-9]", done.stdout, re.MULTILINE), done.stdout
