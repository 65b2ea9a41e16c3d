"""Runs the real programs as different kinds of user, cut off from the network."""

import contextlib
import ctypes
import dataclasses
import fcntl
import http.client
import json
import os
import re
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

from cluster import release
from levels import SYSTEM_PATH, Level

CGROUPS = Path("/sys/fs/cgroup")
CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
# Workers inherit the variable, and so share the folder.
SHELVES = Path(os.environ.setdefault("HUTCH_SHELVES", f"/var/tmp/hutch-seeds-{os.getpid()}"))

# Of the test that is running: its level, and the server that the SDKs point at.
level, pointed = Level(), None


def unshare(flags):
    if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
        raise OSError(ctypes.get_errno(), "cannot create the tests' namespaces")


def cut_off():
    """Leaves this process with loopback alone and, under root, with mounts of its own."""
    uid, gid = os.getuid(), os.getgid()
    if uid == 0:
        unshare(CLONE_NEWNET | CLONE_NEWNS)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    elif [name for _, name in socket.if_nameindex()] == ["lo"]:
        return
    else:
        unshare(CLONE_NEWUSER | CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def patient(seconds):
    """For a time within which a guest must get something done."""
    return seconds * level.patience


def wait_until(condition, what, timeout=20):
    deadline = time.monotonic() + patient(timeout)
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(patient(0.02))
    return result


def processes_with(marker):
    """The host's live processes that have the marker among their arguments."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if marker.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


def cgroups_of(*pids):
    """The cgroups that the hutch processes with these pids have created."""
    prefixes = tuple(f"hutch-{pid}-" for pid in pids)
    return [
        Path(parent) / name
        for parent, names, _ in os.walk(CGROUPS)
        for name in names
        if name.startswith(prefixes)
    ]


def own_v1_cgroups():
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return [
        CGROUPS / names / path.lstrip("/")
        for _, names, path in lines
        if {"memory", "pids", "cpu"} & set(names.split(","))
    ]


@dataclasses.dataclass
class Identity:
    """Who runs hutch."""

    name: str
    uid: int
    gid: int
    has_range: bool
    cgroups: list = dataclasses.field(default_factory=list)

    def wrap(self, argv):
        if self.uid == os.getuid():
            return argv
        joins = "".join(f"echo 0 > {folder}/tasks; " for folder in self.cgroups)
        ids = [f"--reuid={self.uid}", f"--regid={self.gid}", "--clear-groups"]
        return ["/bin/sh", "-ec", joins + 'exec "$@"', "sh", "/usr/bin/setpriv", *ids, *argv]


class Hutch:
    """An installed hutch, with a home and a project folder that belong to one identity."""

    def __init__(self, prefix, identity, folder, level=level):
        self.prefix = prefix
        self.level = level
        self.program = str(prefix / "bin/hutch")
        self.identity = identity
        self.launcher = []  # A command that starts hutch, once the identity has been taken.
        self.folder = folder
        self.servers = []  # Their pids.
        self.home = self.mkdir(folder / "home")
        self.project = self.mkdir(folder / "project")
        self.state = folder / "state"
        # Where its servers find the seeds of earlier tests. None for a test about seeds.
        self.shelf = SHELVES / str(identity.uid) if level.name == "microvm" else None
        self.env = {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "HUTCH_HOME": str(self.state),
            **level.env,
        }
        if level.node:
            self.instance = f"i{os.getpid()}-{time.monotonic_ns() % 10**9}"
            self.env["KUBECONFIG"] = str(level.node.kubeconfig)
            self.set_cluster_settings()
        if identity.uid == os.getuid():
            for name in "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS":
                if name in os.environ:
                    self.env[name] = os.environ[name]

    def own(self, path):
        os.chown(path, self.identity.uid, self.identity.gid, follow_symlinks=False)
        return path

    def mkdir(self, path):
        if not path.is_dir():
            self.mkdir(path.parent)
            path.mkdir()
            self.own(path)
        return path

    def write(self, path, text, mode=0o644):
        self.mkdir(path.parent)
        path.write_text(text)
        path.chmod(mode)
        return self.own(path)

    def set_cluster_settings(self, **more):
        text = json.dumps(release.settings(self.instance, **more))
        self.cluster_settings = self.write(self.folder / "kubernetes.yaml", text)

    def _at_level(self, args):
        words = list(map(str, args))
        own = words[: words.index("--")] if "--" in words else words
        if own[:1] in (["run"], ["serve"]) and not any("--isolation" in word for word in own):
            words[1:1] = self.level.flags
            words[1:1] = [f"--kubernetes={self.cluster_settings}"] if self.level.node else []
        return words

    def _options(self, args, env, options):
        command = [*self.launcher, self.program, *self._at_level(args)]
        argv = self.identity.wrap(list(map(str, command)))
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        options.setdefault("stdout", subprocess.PIPE)
        options.setdefault("stderr", subprocess.PIPE)
        options.setdefault("cwd", self.project)
        options.setdefault("text", True)
        return {"args": argv, "env": self.env | (env or {}), **options}

    def __call__(self, *args, env=None, timeout=120, **options):
        done = subprocess.run(
            **self._options(args, env, options), timeout=patient(timeout), check=False
        )
        assert "Sanitizer" not in str(done.stderr), done.stderr
        return done

    @contextlib.contextmanager
    def start(self, *args, env=None, **options):
        with subprocess.Popen(**self._options(args, env, options)) as process:
            try:
                yield process
            finally:
                process.kill()

    def sh(self, script, *flags, **options):
        return self("run", *flags, "--", "bash", "-c", script, **options)

    def python(self, code, *flags, **options):
        return self("run", *flags, "--", "/usr/bin/python3", "-c", code, **options)

    def reported(self, *args, **options):
        """Runs `hutch run` with these arguments, and returns its result and its report."""
        path = self.folder / "report.json"
        done = self("run", "--report", path, *args, **options)
        return done, json.loads(path.read_text())

    def _link_seeds(self, source, target):
        for seed in source.glob("*/*/machine"):
            name = seed.parent.relative_to(source)
            if "." not in name.name and not (target / name).exists():
                for folder in target.parent, target, target / name.parent:
                    if not folder.exists():
                        self.mkdir(folder).chmod(0o700)
                subprocess.run(["cp", "-al", seed.parent, target / name], check=True)

    @contextlib.contextmanager
    def _sharing_seeds(self, kind):
        """Growing one takes a boot and the warm Python's imports, so one worker does it for all."""

        def locked(name):
            lock = (SHELVES / f"{name}.lock").open("w")
            fcntl.flock(lock, fcntl.LOCK_EX)
            return lock

        if not self.shelf:
            yield
            return
        SHELVES.mkdir(exist_ok=True)
        with locked(kind):
            with locked("shelves"):
                self._link_seeds(self.shelf, self.state / "seeds")
            try:
                yield
            finally:
                with locked("shelves"):
                    self._link_seeds(self.state / "seeds", self.shelf)

    @contextlib.contextmanager
    def serve(self, *flags, env=None):
        """A server on a free port. Unless the test has ended it, it must stop cleanly.

        That ends its sandboxes' processes. Those of one that the test has ended wait for clear().
        """
        log = self.folder / f"server-{time.monotonic_ns()}.log"
        is_usual = all(str(flag).startswith("--listen=") for flag in flags)
        arguments = ["serve", "--listen=0", *(() if is_usual else self.level.thrift), *flags]
        with contextlib.ExitStack() as stack:
            with self._sharing_seeds("usual" if is_usual else os.getpid()):
                out = stack.enter_context(log.open("w"))
                process = stack.enter_context(self.start(*arguments, env=env, stderr=out))
                self.servers.append(process.pid)
                server = Server(self, process, log)
            try:
                yield server
            finally:
                was_running = process.poll() is None
                process.send_signal(signal.SIGINT)
                status = process.wait(60)
            assert "Sanitizer" not in server.log, server.log
            assert status in ((0,) if was_running else (0, -signal.SIGKILL)), server.log

    def kept_processes(self):
        """Keepers and their guests, which all have something of this folder mounted."""
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if f"/{self.folder.name}/" in (entry / "mountinfo").read_text():
                    found.append(int(entry.name))
        return found

    def clear(self):
        """Ends what a server has left for a next one that never came."""
        if self.level.node:
            release.remove_instance(self.level.node, self.instance)
        if not any(self.state.glob("stores/*/keepers/*")):
            return
        for pid in set(self.kept_processes()) & set(processes_with("/hutch-keeper")):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)

        def is_clear():
            for cgroup in cgroups_of(*self.servers):
                for folder, _, _ in os.walk(cgroup, topdown=False):
                    with contextlib.suppress(OSError):
                        os.rmdir(folder)
            return not cgroups_of(*self.servers)

        wait_until(is_clear, "its servers' cgroups are gone")


class Endpoint:
    def __init__(self, host, port, key):
        self.host, self.port, self.key = host, port, key

    def request(self, method, path, body=None, headers=None):
        """One request with the API key. A dict goes as JSON; a header of None is left out."""
        sent = {"X-API-Key": self.key}
        if isinstance(body, dict):
            body = json.dumps(body).encode()
            sent["Content-Type"] = "application/json"
        sent = {
            name: value for name, value in (sent | (headers or {})).items() if value is not None
        }
        client = http.client.HTTPConnection(self.host, self.port, patient(60))
        with contextlib.closing(client):
            client.request(method, path, body, sent)
            response = client.getresponse()
            data = response.read()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(data) if is_json else data


class Service(Endpoint):
    """That of the chart, or one of the replicas behind it."""

    def __init__(self, chart, pod=None):
        place = (pod["status"]["podIP"], 7480) if pod else (chart.host, chart.port)
        super().__init__(*place, chart.key)
        self.chart = chart
        self.env = chart.env_for(f"http://{self.host}:{self.port}")

    @property
    def log(self):
        return self.chart.log


class Server(Endpoint):
    def __init__(self, hutch, process, log):
        self.hutch = hutch
        self.process = process
        self._log = log
        wait_until(
            lambda: "listening on" in self.log or process.poll() is not None, "it starts", 60
        )
        assert process.poll() is None, self.log
        self.env = dict(re.findall(r"export (\w+)='(.*)'", hutch("env").stdout))
        port = int(self.env["E2B_API_URL"].rpartition(":")[2])
        super().__init__("127.0.0.1", port, self.env["E2B_API_KEY"])

    @property
    def log(self):
        return self._log.read_text()

    def end(self, ending=signal.SIGKILL):
        """Leaves its sandboxes to the next server."""
        self.process.send_signal(ending)
        assert self.process.wait(60) == (-ending if ending == signal.SIGKILL else 0), self.log
