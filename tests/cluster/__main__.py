"""Runs a command with the E2B variables set for the chart, on a test node. It needs root.

usage: PYTHONPATH=tests python3 -m cluster BUILD COMMAND...
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import harness
from cluster import release
from cluster.node import GUEST_IMAGE, Node, missing

if len(sys.argv) < 3 or missing():
    sys.exit(f"this needs {missing()}" if missing() else __doc__)
harness.cut_off()
with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Node(Path(folder)) as node:
    release.prepare(node, Path(sys.argv[1]).resolve())
    chart = release.Release(node, "hutch", {"base": {"image": GUEST_IMAGE, "pool": 2}}).install()
    chart.await_pools()
    env = os.environ | chart.env | {"KUBECONFIG": str(node.kubeconfig)}
    status = subprocess.run(sys.argv[2:], env=env, check=False).returncode
sys.exit(status)
