"""What the tests of secrets share."""

import base64
import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import require
from harness import SYSTEM_PATH
from mocks import Authority, http_mock

HOST, OTHER_HOST = "api.example.test", "other.example.test"
# Made up. It reads differently in a URL, in JSON and in each alphabet of base64.
VALUE = "made-up/Zq7+k~~~??>>x=41c9e0b7d2"
PYTHON = "/usr/bin/python3"
MIB = 1 << 20
BEARER = '-H "Authorization: Bearer $TOKEN"'
REAL_BEARER = f"Bearer {VALUE}"
STARS = "*" * len(VALUE)


def path_with(*programs):
    """A PATH for hutch that has these programs, the system's by preference."""
    folders = [SYSTEM_PATH]
    for program in programs:
        if not shutil.which(program, path=SYSTEM_PATH):
            found = shutil.which(program)
            require(found, program)
            folders.append(str(Path(found).parent))
    return os.pathsep.join(folders)


def need_modules(*names):
    """Sandboxes run the distribution's Python, not that of the tests."""
    for name in names:
        require(Path("/usr/lib/python3/dist-packages", name).is_dir(), f"python3-{name}")


def status(arguments):
    """A line of shell that prints the status of a request."""
    return f"curl -sS -o /dev/null -w '%{{http_code}}\\n' {arguments}\n"


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def received(mock, header="Authorization"):
    return [request.headers[header] for request in mock.requests]


def ask(process, line=""):
    """Sends a line to a started script, and returns the line that it answers."""
    process.stdin.write(line + "\n")
    process.stdin.flush()
    return process.stdout.readline().strip()


def output_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Site:
    """Runs hutch so that the mocks' names lead to them, and checks that no run shows a value."""

    def __init__(self, hutch, authority, certificate):
        self.hutch = hutch
        self.authority = authority
        self.certificate = certificate
        self.env = {"SSL_CERT_FILE": str(authority.pem), "TOKEN": VALUE}
        self.hidden = [VALUE]
        self.report = hutch.folder / "report.json"
        self.audit = hutch.folder / "audit.jsonl"

    @contextlib.contextmanager
    def mock(self, handler=None, host=HOST, **options):
        """Adds `host` (with the port), `url`, and `flags`, which bind TOKEN to it."""
        options.setdefault("tls", self.certificate)
        with http_mock(handler, **options) as mock:
            mock.host = f"{host}:{mock.port}"
            mock.url = f"{'https' if options['tls'] else 'http'}://{mock.host}"
            mock.flags = ["--secret", f"TOKEN={mock.host}"]
            yield mock

    def policy(self, mock, **fields):
        """The flags for a policy file that binds TOKEN to the mock."""
        secret = {"name": "TOKEN", "hosts": [mock.host], **fields}
        path = self.hutch.write(self.hutch.folder / "policy.json", json.dumps({"secret": [secret]}))
        return ["--policy", path]

    def _arguments(self, flags, argv):
        names = [f"--resolve={name}=127.0.0.1" for name in (HOST, OTHER_HOST)]
        return ["run", "--report", self.report, "--audit", self.audit, *names, *flags, "--", *argv]

    def _check(self, *texts):
        files = [path.read_text() for path in (self.report, self.audit) if path.exists()]
        for text in *texts, *files:
            assert "Sanitizer" not in text, text
            assert not [value for value in self.hidden if value in text], text

    def run(self, argv, *flags, env=None, **options):
        done = self.hutch(*self._arguments(flags, argv), env=self.env | (env or {}), **options)
        self._check(done.stdout, done.stderr)
        return done

    def sh(self, script, *flags, **options):
        return self.run(["bash", "-ec", script], *flags, **options)

    def python(self, code, *flags, **options):
        return self.run([PYTHON, "-c", code], *flags, **options)

    @contextlib.contextmanager
    def start(self, script, *flags, timeout=120):
        """A script to talk to. At the end its stdin is closed, and it must succeed."""
        arguments = self._arguments([f"--timeout={timeout}s", *flags], ["bash", "-ec", script])
        with self.hutch.start(*arguments, env=self.env, stdin=subprocess.PIPE) as process:
            yield process
            stdout, process.errors = process.communicate(timeout=timeout)
            assert process.returncode == 0, process.errors
            self._check(stdout, process.errors)

    def events(self, kind):
        lines = map(json.loads, self.audit.read_text().splitlines())
        return [line for line in lines if line["event"] == kind]

    def blocked(self):
        return json.loads(self.report.read_text())["blocked_connections"]


@pytest.fixture(scope="module")
def trusted(workspace, request):
    """An authority that hutch is told to trust, and its certificate for the mocks' names."""
    authority = Authority(workspace / f"authority-{request.module.__name__}")
    authority.folder.chmod(0o755)
    return authority, authority.issue(HOST, OTHER_HOST)


@pytest.fixture
def site(caller, trusted):
    return Site(caller, *trusted)
