"""Small images made of the host's own programs, for the tests that run templates."""

import dataclasses
import functools
import hashlib
import io
import json
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from conftest import require

APP = 1234
PASSWD = f"root:x:0:0::/root:/bin/sh\napp:x:{APP}:{APP}::/home/app:/bin/sh\n"
GROUP = f"root:x:0:\napp:x:{APP}:\nstaff:x:50:app\n"
E2B_USER = "user:x:1000:1000::/home/user:/bin/sh\n"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
OCI = "application/vnd.oci.image."


@dataclasses.dataclass
class Node:
    """A folder, unless it has `data` or is a `link`."""

    data: bytes | None = None
    link: str | None = None
    mode: int = 0o755
    owner: int = 0


def text(contents, **options):
    return Node(contents.encode(), **{"mode": 0o644} | options)


def pack(layer):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, node in layer.items():
            info = tarfile.TarInfo(path.lstrip("/"))
            info.mode, info.uid, info.gid = node.mode, node.owner, node.owner
            if node.link:
                info.type, info.linkname = tarfile.SYMTYPE, node.link
            elif node.data is None:
                info.type = tarfile.DIRTYPE
            info.size = len(node.data or b"")
            tar.addfile(info, io.BytesIO(node.data or b""))
    return archive.getvalue()


def write_layout(folder, layers, config):
    blobs = folder / "blobs/sha256"
    blobs.mkdir(parents=True)

    def blob(kind, contents):
        data = contents if isinstance(contents, bytes) else json.dumps(contents).encode()
        digest = hashlib.sha256(data).hexdigest()
        (blobs / digest).write_bytes(data)
        return {"mediaType": OCI + kind, "digest": f"sha256:{digest}", "size": len(data)}

    packed = [blob("layer.v1.tar", pack(layer)) for layer in layers]
    rootfs = {"type": "layers", "diff_ids": [each["digest"] for each in packed]}
    described = {"architecture": ARCHITECTURE, "os": "linux", "config": config, "rootfs": rootfs}
    manifest = {"schemaVersion": 2, "config": blob("config.v1+json", described), "layers": packed}
    index = {"schemaVersion": 2, "manifests": [blob("manifest.v1+json", manifest)]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def store(hutch, name, *layers, **config):
    """Imports an image. The keywords are those of its configuration, such as User."""
    folder = Path(tempfile.mkdtemp(dir=hutch.folder))
    write_layout(folder, layers, config)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
    done = hutch("template", "import", "--quiet", name, folder)
    assert done.returncode == 0, done.stderr
    shutil.rmtree(folder)


def amend_record(hutch, name, **fields):
    """Gives a template what only a build can, before it is first used."""
    listed = json.loads(hutch("template", "ls", "--json").stdout)
    record_id = next(each["id"] for each in listed if each["name"] == f"{name}:latest")
    (path,) = hutch.state.glob(f"templates/records/{record_id}*")
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def stored_layers(hutch):
    return {path.name for path in hutch.state.glob("templates/layers/*")}


@functools.cache
def busybox():
    program = shutil.which("busybox")
    require(program and not libraries_of(program), "busybox-static")
    names = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout
    links = {f"/bin/{name}": Node(link="busybox") for name in names.split()}
    return links | {"/bin/busybox": Node(Path(program).read_bytes())}


def accounts(more=""):
    homes = {"/root": Node(mode=0o700), "/home/app": Node(owner=APP)}
    return homes | {"/etc/passwd": text(PASSWD + more), "/etc/group": text(GROUP)}


def libraries_of(*programs):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False)
    return set(re.findall(r"(/\S+) \(0x", listed.stdout))


def copies(*paths):
    return {str(path): Node(Path(path).read_bytes()) for path in paths}


def programs(*paths):
    return copies(*paths, *libraries_of(*paths))


@functools.cache
def python():
    """The host's Python, with little more of its library than a kernel needs."""
    ask = "import sys, ctypes, ssl; sys.path.insert(0, sys.argv[1]); import hutch_warm;"
    ask += "import encodings.idna, pkgutil, runpy, urllib.request;"
    ask += "print(*(getattr(each, '__file__', None) or '' for each in sys.modules.values()))"
    kernel = Path(__file__).parent.parent / "kernels/python"
    command = ["/usr/bin/python3", "-BS", "-c", ask + "; import site; print(site.__file__)", kernel]
    files = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    files = [path for path in files if path.startswith("/usr/lib/")]
    native = [path for path in files if path.endswith(".so")]
    return copies(*files) | programs("/usr/bin/python3", *native)


def compiled(folder, source, compiler, *flags):
    require(shutil.which(compiler), compiler)
    command = [compiler, *flags, "-xc", "-", "-o", folder / "program"]
    subprocess.run(command, input=source, text=True, check=True)
    return (folder / "program").read_bytes()


def musl(folder):
    """/hello and its loader, and nothing else."""
    source = '#include <stdio.h>\n#include <unistd.h>\nint main(){printf("musl %d",getuid());}'
    program = compiled(folder, source, "musl-gcc")
    return copies(f"/lib/ld-musl-{platform.machine()}.so.1") | {"/hello": Node(program)}


def misleading(canary):
    """Links wherever hutch mounts, creates or reads something, all towards the host's files."""
    tops = "/dev", "/proc", "/sys", "/tmp", "/code", "/.hutch", "/.hutch-project", "/etc/hutch"
    links = {path: Node(link=str(canary)) for path in tops}
    for name in "passwd", "group", "hosts", "resolv.conf", "ssl/certs/ca-certificates.crt":
        links[f"/etc/{name}"] = Node(link=f"{'../' * 16}{canary}/passwd")
    return links | {"/out": Node(link=f"/proc/1/root/..{canary}")}


def make_canary(hutch):
    folder = hutch.mkdir(hutch.folder / "canary")
    folder.chmod(0o777)
    hutch.write(folder / "passwd", "canary:x:7:7::/:/bin/sh\n", 0o666)
    return folder


def is_untouched(canary):
    files = {path.name: path.read_text() for path in canary.iterdir()}
    return files == {"passwd": "canary:x:7:7::/:/bin/sh\n"}


def many_layers(count):
    """Each adds a file, replaces one that they share, and deletes that of the layer before last."""
    return [
        {f"/n/{i}": text(""), "/top": text(str(i)), f"/n/.wh.{i - 2}": text("")}
        for i in range(count)
    ]
