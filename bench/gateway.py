"""Traffic through the gateway, to an nginx of our own on loopback, and its yardsticks."""

import contextlib
import dataclasses
import functools
import json
import re
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from bench.launch import BenchError, Launcher

HOST = "bench.test"
PLAIN_PORT, TLS_PORT, PROXY_PORT = 8080, 8443, 9443
TOKEN = "a-token-that-only-the-benchmark-uses"
MIB, GIB = 1 << 20, 1 << 30
SMALL, LARGE, HUGE = 16 * MIB, GIB, 2 * GIB
SLOW_READER = "--limit-rate 200M"
LOAD = "--threads 1 --connections 16 --duration 2s"
START_WITHIN_S = 10

PACKAGES = {
    "qemu-system-x86_64": "apt install qemu-system-x86",
    "runsc": "apt install runsc",
    "curl": "apt install curl",
    "docker-registry": "apt install docker-registry",
    "nginx": "apt install nginx-light",
    "node": "apt install nodejs",
    "openssl": "apt install openssl",
    "rg": "apt install ripgrep",
    "skopeo": "apt install skopeo",
    "socat": "apt install socat",
    "srt": "npm install --global @anthropic-ai/sandbox-runtime",
    "workerd": "npm install --global workerd",
    "wrk": "apt install wrk",
}

# One process, as the gateway is.
NGINX = """
daemon off; master_process off; pid {name}.pid;
events {{}}
http {{
    access_log off; sendfile on; keepalive_requests 100000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
    scgi_temp_path .;
    ssl_protocols TLSv1.3; ssl_certificate {certificate}; ssl_certificate_key key.pem;
    {servers}
}}
"""
BACKEND = f"""
server {{
    listen 127.0.0.1:{PLAIN_PORT}; listen 127.0.0.1:{TLS_PORT} ssl; root .;
    location = /api {{
        if ($http_authorization != "Bearer {TOKEN}") {{ return 401; }}
        return 200 '{{"ok": true}}';
    }}
}}
"""
PROXY = f"""
upstream backend {{ server 127.0.0.1:{TLS_PORT}; keepalive 64; keepalive_requests 100000000; }}
server {{
    listen 127.0.0.1:{PROXY_PORT} ssl;
    location / {{
        proxy_pass https://backend; proxy_http_version 1.1; proxy_ssl_protocols TLSv1.3;
        proxy_ssl_verify on; proxy_ssl_name {HOST}; proxy_ssl_trusted_certificate CERTIFICATE;
        proxy_set_header Connection ""; proxy_set_header Authorization "Bearer {TOKEN}";
    }}
}}
"""


class MissingProgramError(BenchError):
    """Only the rows that need it are left out."""


def find(program: str, path: str | None = None) -> str:
    if found := shutil.which(program, path=path):
        return found
    raise MissingProgramError(f"needs {program}: `{PACKAGES[program]}`")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def descendants(pid: int) -> Iterator[int]:
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


def gateway_peak_bytes(hutch_pid: int) -> int:
    for pid in descendants(hutch_pid):
        status = Path(f"/proc/{pid}/status").read_text()
        if peak := re.match(r"Name:\thutch-gateway\n.*VmHWM:\s*(\d+) kB", status, re.DOTALL):
            return int(peak[1]) * 1024
    raise BenchError("hutch has no gateway among its processes")


@dataclasses.dataclass
class Lab:
    """Starts each server when a row first needs it. `stack` ends them."""

    hutch: Launcher
    folder: Path
    stack: contextlib.ExitStack

    def download(self, *, tls: bool, direct: bool) -> float:
        """Bytes a second, by curl's own clock, so that starting a sandbox is not in it."""
        script = self._curl(LARGE, tls=tls, flags=self._no_lookup(tls) if direct else "")
        port = TLS_PORT if tls else PLAIN_PORT
        launcher = self._outside() if direct else self._inside(f"--allow={HOST}:{port}")
        size, seconds = launcher.output("sh", "-c", script).split()
        if int(size) != LARGE:
            raise BenchError(f"curl got {size} bytes, not {LARGE}")
        return LARGE / float(seconds)

    def injected_requests(self) -> float:
        self._start_backend()
        return self._wrk(self._with_secret(), f"{HOST}:{TLS_PORT}")

    def proxied_requests(self) -> float:
        self._start_backend()
        self._start_nginx("proxy", PROXY, PROXY_PORT)
        return self._wrk(self._outside(), f"127.0.0.1:{PROXY_PORT}")

    def peak_memory(self, size: int) -> float:
        """With a secret, so that every byte goes through the gateway's own buffers."""
        script = f"{self._curl(size, tls=True, flags=SLOW_READER, own_trust=True)} && cat"
        hutch = self._with_secret()
        argv = [*hutch.argv, "--", "sh", "-c", script]
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, env=hutch.env, stdin=pipe, stdout=pipe, text=True) as run:
            if not run.stdout or run.stdout.readline().split()[:1] != [str(size)]:
                raise BenchError(f"the slow reader did not get its {size} bytes")
            return gateway_peak_bytes(run.pid)

    def hutch_start(self) -> float:
        return Launcher([*self.hutch.argv, f"--allow={HOST}"], self.hutch.env).time_exit("true")

    def srt_start(self) -> float:
        return self._srt.time_exit("true")

    @functools.cached_property
    def _srt(self) -> Launcher:
        """Found on the caller's PATH, where npm and its Node are."""
        programs = [find(name) for name in ("srt", "rg", "socat")]
        folders = [str(Path(path).parent) for path in (shutil.which("node"), *programs) if path]
        settings = self.folder / "srt.json"
        network = {"allowedDomains": [HOST], "deniedDomains": []}
        files = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
        settings.write_text(json.dumps({"network": network, "filesystem": files}))
        env = {**self.hutch.env, "PATH": ":".join([*folders, self.hutch.env["PATH"]])}
        return Launcher([programs[0], "--settings", str(settings)], env)

    @functools.cached_property
    def _certificate(self) -> Path:
        """In the current folder, where a sandbox sees it too."""
        path = Path.cwd() / "certificate.pem"
        argv = [self._find("openssl"), "req", "-x509", "-nodes", "-days", "1", "-newkey", "ec"]
        argv += ["-pkeyopt", "ec_paramgen_curve:P-256", "-subj", f"/CN={HOST}"]
        argv += ["-addext", f"subjectAltName=DNS:{HOST}", "-keyout", "key.pem", "-out", str(path)]
        subprocess.run(argv, cwd=self.folder, check=True, capture_output=True)
        path.chmod(0o644)
        return path

    def _find(self, program: str) -> str:
        return find(program, self.hutch.env["PATH"])

    def _outside(self) -> Launcher:
        return Launcher(["/usr/bin/env"], self.hutch.env)

    def _inside(self, flag: str, env: Mapping[str, str] | None = None) -> Launcher:
        argv = [*self.hutch.argv, f"--resolve={HOST}=127.0.0.1", flag]
        return Launcher(argv, {**self.hutch.env, **(env or {})})

    def _with_secret(self) -> Launcher:
        env = {"TOKEN": TOKEN, "SSL_CERT_FILE": str(self._certificate)}
        return self._inside(f"--secret=TOKEN={HOST}:{TLS_PORT}", env)

    @staticmethod
    def _no_lookup(tls: bool) -> str:
        return f"--resolve {HOST}:{TLS_PORT if tls else PLAIN_PORT}:127.0.0.1"

    def _curl(self, size: int, *, tls: bool, flags: str, own_trust: bool = False) -> str:
        """A command that prints the bytes and the seconds."""
        self._start_backend()
        with (self.folder / str(size)).open("ab") as sparse:
            sparse.truncate(size)
        origin = f"https://{HOST}:{TLS_PORT}" if tls else f"http://{HOST}:{PLAIN_PORT}"
        trust = "" if own_trust else f"--cacert {self._certificate}"
        figures = r"--write-out '%{size_download} %{time_total}\n'"
        return f"{self._find('curl')} -fsS -o /dev/null {figures} {trust} {flags} {origin}/{size}"

    def _wrk(self, launcher: Launcher, authority: str) -> float:
        """The backend answers 401 unless the real token was put in on the way."""
        header = '"Authorization: Bearer ${TOKEN:-none}"'
        script = f"{self._find('wrk')} {LOAD} --header {header} https://{authority}/api"
        text = launcher.output("sh", "-c", script)
        rate = re.search(r"Requests/sec:\s*([\d.]+)", text)
        if not rate or float(rate[1]) == 0 or "Non-2xx" in text or "Socket errors" in text:
            raise BenchError(f"not every request succeeded:\n{text}")
        return float(rate[1])

    def _start_backend(self) -> None:
        self._start_nginx("backend", BACKEND, TLS_PORT)

    def _start_nginx(self, name: str, servers: str, port: int) -> None:
        settings = self.folder / f"{name}.conf"
        if settings.exists():
            return
        argv = [self._find("nginx"), "-p", str(self.folder), "-c", str(settings), "-e", "stderr"]
        certificate = str(self._certificate)
        servers = servers.replace("CERTIFICATE", certificate)
        settings.write_text(NGINX.format(name=name, certificate=certificate, servers=servers))
        nginx = self.stack.enter_context(subprocess.Popen(argv, stdin=subprocess.DEVNULL))
        self.stack.callback(nginx.terminate)
        deadline = time.monotonic() + START_WITHIN_S
        while not is_listening(port):
            if nginx.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"nginx did not start as the {name}")
            time.sleep(0.02)
