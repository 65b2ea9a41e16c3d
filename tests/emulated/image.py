"""Build and cache the emulated host's root disk, kernel and initrd."""

import fcntl
import hashlib
import os
import platform
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

SUITE = "bookworm"
PACKAGES = (
    "linux-image-cloud-amd64,initramfs-tools,zstd,systemd-sysv,dbus,dbus-user-session,"
    "libpam-systemd,uidmap,iproute2,procps,util-linux,python3,python3-pytest,libjansson4,"
    "libsqlite3-0,python3-pytest-timeout,apparmor,ca-certificates,curl,openssl,git,patch,gcc,"
    "libc6-dev,libseccomp2,libyaml-0-2,libarchive13,make,kmod,e2fsprogs,qemu-system-x86"
)
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
GUEST = Path(__file__).with_name("guest.py")
BUILD_TIMEOUT = 1800

# Runs in the new root before the kernel is installed, so the initrd is made once and small.
PREPARE = r"""
mkdir -p /etc/initramfs-tools/conf.d
printf '%s\n' MODULES=list RESUME=none FSTYPE=ext4 > /etc/initramfs-tools/conf.d/emulated
mkdir -p /usr/share/initramfs-tools/modules.d
printf '%s\n' virtio_pci virtio_blk virtio_console > /usr/share/initramfs-tools/modules.d/emulated
"""

# Runs in the new root once every package is installed.
CONFIGURE = r"""
useradd --create-home --uid 1000 --shell /bin/bash tester
useradd --create-home --uid 1001 --shell /bin/bash single
# Only one of the two users has subordinate ids.
echo tester:100000:65536 | tee /etc/subuid > /etc/subgid
# And only that one may use KVM, whose module is loaded by the tests that want it.
usermod --append --groups kvm tester
echo emulated > /etc/hostname
echo '127.0.0.1 localhost emulated' > /etc/hosts
: > /etc/resolv.conf
# Starting a user manager is slow under emulation, so keep it from one login to the next.
echo UserStopDelaySec=infinity >> /etc/systemd/logind.conf
cat > /etc/systemd/system/emulated-guest.service <<UNIT
[Unit]
After=systemd-logind.service systemd-user-sessions.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
ExecStart=/usr/bin/python3 -IS /usr/local/lib/guest.py
StandardError=kmsg+console
# A script that runs into a memory limit must not take the service down with it.
OOMPolicy=continue
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable emulated-guest.service
systemctl mask getty.target serial-getty@.service timers.target e2scrub_reap.service \
    systemd-udev-trigger.service systemd-journal-flush.service systemd-random-seed.service \
    systemd-pstore.service systemd-firstboot.service systemd-update-utmp.service \
    systemd-update-utmp-runlevel.service dev-hugepages.mount sys-kernel-debug.mount \
    sys-kernel-tracing.mount sys-kernel-config.mount apparmor.service
"""

# Runs in the build folder as root, real or mapped, so that the files keep their owners.
PACK = r"""
trap 'rm -rf root root.tar' EXIT
mkdir root
tar -xpf root.tar -C root --numeric-owner --exclude='./dev/*'
cp root/boot/vmlinuz-* vmlinuz
mv root/boot/initrd.img-* initrd
od -An -N16 -tx1 /dev/urandom | tr -d ' ' > root/etc/machine-id
mke2fs -q -t ext4 -d root disk.raw 4G
"""


def search_path() -> str:
    """Return PATH plus the sbin folders, which an ordinary user's PATH lacks."""
    return os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"


def mirror() -> str:
    """Return the Debian mirror that apt uses here, or Debian's own."""
    if shutil.which("apt-get") and platform.freedesktop_os_release().get("ID") == "debian":
        query = ["--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian"]
        found = subprocess.run(
            ["apt-get", "indextargets", *query],
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        for uri in found.stdout.split():
            if uri.startswith(("http://", "https://")):
                return uri
    return "http://deb.debian.org/debian"


def _build(folder: Path) -> None:
    """Write disk.raw, vmlinuz and initrd into the folder."""
    root = os.geteuid() == 0
    bootstrap = [
        "mmdebstrap",
        f"--mode={'root' if root else 'unshare'}",
        "--variant=apt",
        "--architectures=amd64",
        f"--include={PACKAGES}",
        "--dpkgopt=path-exclude=/usr/share/doc/*",
        "--dpkgopt=path-exclude=/usr/share/locale/*",
        '--essential-hook=chroot "$1" sh -ec "$PREPARE"',
        f"--customize-hook=upload {GUEST.name} /usr/local/lib/guest.py",
        '--customize-hook=chroot "$1" sh -ec "$CONFIGURE"',
        *(SUITE, "root.tar", f"deb [signed-by={KEYRING}] {mirror()} {SUITE} main"),
    ]
    # As root, a private mount namespace keeps an interrupted build from leaving mounts behind.
    private = ["unshare", "--mount"] if root else []
    mapped = [] if root else ["unshare", "--map-auto", "--map-root-user"]
    env = os.environ | {"PATH": search_path(), "PREPARE": PREPARE, "CONFIGURE": CONFIGURE}
    shutil.copy(GUEST, folder)
    for command in (private + bootstrap, [*mapped, "sh", "-ec", PACK]):
        done = subprocess.run(
            ["timeout", "--foreground", "--kill-after=30", str(BUILD_TIMEOUT), *command],
            cwd=folder,
            env=env,
            umask=0o022,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=BUILD_TIMEOUT + 60,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(f"image build ended with {done.returncode}:\n{done.stdout[-4000:]}")


def ensure_image() -> Path:
    """Return the folder with disk.raw, vmlinuz and initrd, building it on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hutch-tests"
    recipe = hashlib.sha256(Path(__file__).read_bytes() + GUEST.read_bytes()).hexdigest()
    image = cache / f"emulated-{recipe[:16]}"
    if image.is_dir():
        return image
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "emulated.lock", "w") as lock:
        _acquire(lock.fileno())
        if not image.is_dir():
            with tempfile.TemporaryDirectory(prefix="building-", dir=cache) as scratch:
                folder = Path(scratch, "image")
                folder.mkdir()
                _build(folder)
                folder.rename(image)
    return image


def _acquire(lock: int) -> None:
    """Take the build lock, waiting no longer than another build may last."""
    deadline = time.monotonic() + 2 * BUILD_TIMEOUT
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.5)
    raise TimeoutError("another build of the image still holds the lock")


if __name__ == "__main__":
    print(ensure_image())
