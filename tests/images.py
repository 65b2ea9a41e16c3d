"""Small images for the importer, and ways to look at what it made of them."""

import contextlib
import dataclasses
import gzip
import hashlib
import io
import json
import os
import platform
import stat
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine())
OCI = "application/vnd.oci.image"
MTIME = 1_600_000_000


def entry(name, kind=tarfile.REGTYPE, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.type, info.size, info.mtime = kind, len(data), MTIME
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def file(name, data="", **fields):
    return entry(name, data=data.encode() if isinstance(data, str) else data, **fields)


def folder(name, **fields):
    return entry(name, tarfile.DIRTYPE, **fields)


def symlink(name, target):
    return entry(name, tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target, **fields):
    return entry(name, tarfile.LNKTYPE, linkname=str(target), **fields)


def tar(*entries):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def zstd(data):
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


@dataclasses.dataclass
class Blobs:
    """Content by its digest. Each method adds some, and returns its descriptor."""

    content: dict = dataclasses.field(default_factory=dict)

    def add(self, kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.content[digest(data)] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def image(self, *tars, pack=gzip.compress, settings=None, **overrides):
        rootfs = {"type": "layers", "diff_ids": [digest(data) for data in tars]}
        config = {"os": "linux", "architecture": ARCHITECTURE, "rootfs": rootfs}
        kind = "layer.v1.tar" + {zstd: "+zstd", bytes: ""}.get(pack, "+gzip")
        manifest = {
            "schemaVersion": 2,
            "mediaType": f"{OCI}.manifest.v1+json",
            "config": self.add("config.v1+json", config | {"config": settings or {}} | overrides),
            "layers": [self.add(kind, pack(data)) for data in tars],
        }
        return self.add("manifest.v1+json", manifest)

    def index(self, *manifests):
        index = {"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": manifests}
        return self.add("index.v1+json", index)

    def layers_of(self, manifest):
        return [layer["digest"] for layer in json.loads(self.content[manifest["digest"]])["layers"]]

    def write_layout(self, path, *manifests):
        (path / "blobs/sha256").mkdir(parents=True)
        for name, data in self.content.items():
            (path / "blobs" / name.replace(":", "/")).write_bytes(data)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        (path / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
        subprocess.run(["chmod", "-R", "a+rX", path], check=True)
        return path


def new_path(hutch):
    return hutch.folder / f"source-{os.urandom(4).hex()}"


def layout(hutch, *tars, **options):
    blobs = Blobs()
    manifest = blobs.image(*tars, **options)
    return blobs.write_layout(new_path(hutch), manifest)


def saved(hutch, data):
    path = new_path(hutch)
    path.write_bytes(data)
    path.chmod(0o644)
    return path


def imported(hutch, source, *flags, name="t", **options):
    """Imports, and returns the template's row of `ls --json`."""
    done = hutch("template", "import", *flags, name, source, **options)
    assert done.returncode == 0, done.stderr
    return listed(hutch)[name if ":" in name else f"{name}:latest"]


def refused(hutch, source, *flags, **options):
    """An import that must fail and leave the store as it was. Returns its message."""
    before = stored(hutch)
    done = hutch("template", "import", *flags, "t", source, **options)
    assert done.returncode == 125, done.stderr
    assert stored(hutch) == before
    return done.stderr


def listed(hutch):
    return {row["name"]: row for row in json.loads(hutch("template", "ls", "--json").stdout)}


def stored(hutch, part="*"):
    return sorted(hutch.state.glob(f"templates/{part}/*"))


@contextlib.contextmanager
def merged(hutch, row):
    """The template's files as overlayfs shows them, with the host's ids."""
    if os.getuid() != 0:
        pytest.skip("only root can mount the layers")
    layers = hutch.state / "templates/layers"
    with tempfile.TemporaryDirectory() as point, tempfile.TemporaryDirectory() as empty:
        lower = [*dict.fromkeys(f"{name}/tree" for name in reversed(row["layers"])), empty]
        options = f"ro,userxattr,lowerdir={':'.join(lower)}"
        subprocess.run(
            ["mount", "-t", "overlay", "-o", options, "-", point], cwd=layers, check=True
        )
        try:
            yield Path(point)
        finally:
            subprocess.run(["umount", point], check=True)


def contents(hutch, row):
    """By path: a file's text, "-> TARGET" for a link, or None for a folder."""

    def show(path):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return f"-> {path.readlink()}"
        return None if stat.S_ISDIR(mode) else path.read_text() if stat.S_ISREG(mode) else "special"

    with merged(hutch, row) as root:
        paths = (Path(top, name) for top, dirs, files in os.walk(root) for name in dirs + files)
        return {str(path.relative_to(root)): show(path) for path in paths}
