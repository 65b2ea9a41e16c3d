"""`hutch kernel prepare`, on kernels that have only the shape of one."""

import gzip
import io
import lzma
import struct
import subprocess
import tarfile

import pytest

RELEASE = "6.1.0-1-test"
DEPENDS = {
    "virtio_mmio": "virtio,virtio-ring",
    "virtio_console": "virtio",
    "virtio_blk": "virtio",
    "vmw_vsock_virtio_transport": "virtio",
    "virtio": "",
    "virtio-ring": "virtio",
    "fuse": "",
    "nft_chain_nat": "",
    "nft_redir": "",
    "unrelated": "",
}
BUILT_IN = b"kernel/fs/ext4/ext4.ko\nkernel/fs/overlayfs/overlay.ko\n"


def through(*command):
    return lambda data: subprocess.run(command, input=data, capture_output=True, check=True).stdout


PACKERS = {"gz": gzip.compress, "xz": lzma.compress, "zst": through("zstd")}


def elf_header(parts=0, sections=0):
    ident = b"\x7fELF\x02\x01\x01"
    fields = 2, 62, 1, 0, 64, 64, 0, 64, 56, parts, 64, sections, 0
    return struct.pack("<16sHHIQQQIHHHHHH", ident, *fields)


def vmlinux(note=18, release=RELEASE):
    notes = struct.pack("<III4sI", 4, 4, note, b"Xen", 0)
    part = struct.pack("<IIQQQQQQ", 4, 0, 120, 0, 0, len(notes), 0, 4)
    return elf_header(parts=1) + part + notes + f"Linux version {release} (test)".encode()


def vmlinuz(pack=lzma.compress):
    payload = pack(vmlinux())
    if pack is not gzip.compress:
        payload += struct.pack("<I", len(vmlinux()))
    setup = bytearray(1024)
    setup[0x1F1], setup[0x202:0x206] = 1, b"HdrS"
    setup[0x248:0x250] = struct.pack("<II", 16, len(payload))
    return bytes(setup) + bytes(16) + payload + b"the decompressor"


def module(depends, release=RELEASE):
    names = b"\0.modinfo\0"
    info = f"license=GPL\0depends={depends}\0vermagic={release} SMP\0".encode()
    places = (0, 192, len(names)), (1, 192 + len(names), len(info))
    sections = (struct.pack("<I20xQQ24x", *place) for place in places)
    return elf_header(sections=2) + b"".join(sections) + names + info


def module_files(ending=""):
    pack = PACKERS.get(ending[1:], bytes)
    files = {f"kernel/{name}.ko{ending}": pack(module(on)) for name, on in DEPENDS.items()}
    return files | {"modules.builtin": BUILT_IN}


def package(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:xz") as tar:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    out = b"!<arch>\n"
    for name, contents in ("debian-binary", b"2.0\n"), ("data.tar.xz", data.getvalue()):
        out += f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(contents):<10}`\n".encode() + contents
    return out


def put(hutch, files):
    for name, contents in files.items():
        hutch.write(hutch.project / name, "").write_bytes(contents)


def prepare_own(hutch, image, modules):
    put(hutch, {"image": image} | {f"mods/{name}": data for name, data in modules.items()})
    return hutch("kernel", "prepare", "--image=image", "--modules=mods")


def prepared(hutch, done):
    """The names of the modules, in the order in which they are loaded."""
    folder = hutch.state / "kernel/current"
    assert (done.returncode, done.stdout) == (0, f"{folder}\n"), done.stderr
    assert (folder / "vmlinux").read_bytes() == vmlinux()
    assert f"release {RELEASE}\n" in (folder / "about").read_text()
    return [path.stem[4:] for path in sorted((folder / "modules").iterdir())]


@pytest.mark.parametrize("ending", PACKERS)
def test_a_kernel_is_unpacked_with_the_modules_that_a_guest_needs_in_order(caller, ending):
    done = prepare_own(caller, vmlinuz(PACKERS[ending]), module_files("." + ending))
    names = prepared(caller, done)
    assert names[:3] == ["virtio", "virtio_ring", "virtio_mmio"]
    assert set(names) == {name.replace("-", "_") for name in DEPENDS} - {"unrelated"}
    assert (caller.state / "kernel/current/modules/000-virtio.ko").read_bytes() == module("")


def test_a_kernel_with_everything_built_in_needs_no_modules(caller):
    put(caller, {"image": vmlinux()})
    assert prepared(caller, caller("kernel", "prepare", "--image=image")) == []


def test_packages_are_unpacked_without_following_their_paths(caller):
    modules = {f"../../../{name}": data for name, data in module_files().items()}
    put(caller, {"a.deb": package({"./boot/vmlinuz-1": vmlinuz()}), "b.deb": package(modules)})
    assert "fuse" in prepared(caller, caller("kernel", "prepare", "--package=a.deb,b.deb"))
    assert not list(caller.folder.rglob("fuse.ko"))
    assert "there is no kernel in b.deb" in caller("kernel", "prepare", "--package=b.deb").stderr


@pytest.mark.parametrize(
    ("image", "changes", "complaint"),
    [
        (vmlinux(note=17), {}, "CONFIG_PVH"),
        (b"text", {}, "neither an x86 vmlinuz nor an ELF file"),
        (vmlinuz(lambda data: lzma.compress(data)[:-30]), {}, "cannot unpack"),
        (vmlinux(), {"modules.builtin": b""}, "a guest needs CONFIG_EXT4_FS"),
        (vmlinux(), {"kernel/fuse.ko": module("", "5.4")}, f"not a module of Linux {RELEASE}"),
        (vmlinux(), {"kernel/fuse.ko": module("absent")}, "has no module absent"),
    ],
    ids=["no-pvh", "text", "cut", "no-ext4", "other-release", "dependency"],
)
def test_an_unfit_kernel_is_refused_and_the_last_one_stays(caller, image, changes, complaint):
    first = prepare_own(caller, vmlinux(), module_files())
    names = prepared(caller, first)
    done = prepare_own(caller, image, module_files() | changes)
    assert done.returncode == 125
    assert complaint in done.stderr
    assert prepared(caller, first) == names
    assert len(list((caller.state / "kernel").iterdir())) == 2


def test_only_the_kernel_before_the_current_one_is_kept(caller):
    folders = []
    for release in "1", "2", "3", "3":
        put(caller, {"image": vmlinux(release=release)})
        assert caller("kernel", "prepare", "--image=image").returncode == 0
        folders.append((caller.state / "kernel/current").resolve())
    assert [folder.exists() for folder in folders] == [False, True, True, True]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "usage: hutch kernel prepare"),
        (["prepare", "more"], "usage: hutch kernel prepare"),
        (["prepare", "--modules=m"], "goes with --image"),
        (["prepare", "--from=web"], "boot or apt"),
        (["prepare", "--from=boot", "--image=i"], "only one of"),
        (["prepare", "--package=/etc/passwd"], "not a Debian package"),
    ],
)
def test_bad_words_are_refused(caller, words, complaint):
    done = caller("kernel", *words)
    assert done.returncode == 125
    assert complaint in done.stderr
