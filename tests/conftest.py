"""Fixtures. HUTCH_BUILD names the build folder to test, or HUTCH_PREFIX an installation."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
import zlib
from pathlib import Path

import harness
import levels
import pytest
from cluster import release
from cluster.node import GUEST_IMAGE, Node
from harness import Hutch, Identity

REPOSITORY = Path(__file__).resolve().parent.parent
SINGLE_ID, RANGED_ID, SUBORDINATE_BASE = 61001, 61002, 1_500_000_000
USERS = os.environ.get("HUTCH_TEST_USERS", "caller single ranged").split()
USER_FIXTURES = "hutch", "shared_server", "building_server"

harness.cut_off()
# Until a test points them at its own server, the SDKs reach a closed port.
for variable in "E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL":
    os.environ[variable] = "http://127.0.0.1:1"
os.environ["E2B_DOMAIN"] = "localhost"
for variable in list(os.environ):
    if variable == "E2B_DEBUG" or variable.lower().endswith("_proxy"):
        del os.environ[variable]


def pytest_addoption(parser):
    words = "of a test's runs as each kind of user, keep one; the kind differs from file to file"
    parser.addoption("--one-user", action="store_true", help=words)
    words = "what a run with --one-user leaves, and all that is marked `plain`"
    parser.addoption("--the-rest", action="store_true", help=words)


def user_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return next((params[name] for name in USER_FIXTURES if name in params), None)


def has_chosen_user(item):
    return user_of(item) == USERS[zlib.crc32(item.path.name.encode()) % len(USERS)]


def with_one_user(items):
    able = {(item.path, item.originalname) for item in items if has_chosen_user(item)}
    return [
        item
        for item in items
        if has_chosen_user(item) or (item.path, item.originalname) not in able
    ]


def with_the_rest(items):
    taken = set(with_one_user(items))
    return [
        item
        for item in items
        if item not in taken or any(map(item.get_closest_marker, ("plain", "both_builds")))
    ]


def pytest_generate_tests(metafunc):
    names = levels.of_test(metafunc.definition)
    if names and names != ["process"]:
        marks = dict.fromkeys(levels.OWN_KERNEL, pytest.mark.plain)
        marks["kubernetes"] = pytest.mark.cluster
        params = [pytest.param(name, marks=marks.get(name, ())) for name in names]
        metafunc.parametrize("own_level", params, indirect=True, scope="module")


def is_wanted(item):
    names = levels.of_test(item)
    is_repeat = "process" in names and levels.of_item(item) != "process"
    is_repeat |= levels.of_item(item) == "kubernetes"
    return bool(names) and not (is_repeat and user_of(item) not in (None, "caller"))


def by_level(items):
    """Within a file that has several, each level's tests go together, to share their server."""
    mixed = {item.path for item in items if levels.of_item(item) != "process"}
    files = {path: at for at, path in enumerate(dict.fromkeys(item.path for item in items))}

    def place(item):
        within = levels.NAMES.index(levels.of_item(item)), user_of(item) or ""
        return files[item.path], within if item.path in mixed else ()

    return sorted(items, key=place)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Files with slow tests go first, so that other workers fill the time that those take."""
    items[:] = by_level(list(filter(is_wanted, items)))
    for item in items:
        for mark in item.iter_markers("not_at"):
            if levels.of_item(item) in mark.args:
                item.add_marker(pytest.mark.skip(reason=mark.kwargs["reason"]))
    if config.getoption("--one-user"):
        items[:] = with_one_user(items)
    if config.getoption("--the-rest"):
        items[:] = with_the_rest(items)
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput"):
        shutil.rmtree(harness.SHELVES, ignore_errors=True)


def require(condition, what):
    """Skips a test for want of a package, except in CI, which must have them all."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@pytest.fixture(scope="module", autouse=True)
def own_level(request):
    """Under this name, since some tests have a parameter called `level`."""
    made = levels.named(getattr(request, "param", "process"))
    require(not made.missing, made.missing)
    if made.name == "microvm":
        made.env["HUTCH_GUEST_KERNEL"] = str(request.getfixturevalue("guest_kernel"))
    if made.name == "kubernetes":
        made.node = request.getfixturevalue("node")
    harness.level = made
    yield made
    harness.level = levels.Level()


@pytest.fixture(scope="module")
def level(own_level):
    """See levels.py. A module's fixture that starts hutch must ask for it, to be made for each."""
    return own_level


@pytest.fixture(scope="session")
def workspace():
    """A folder that every identity can reach, on a real disk."""
    folder = Path(tempfile.mkdtemp(prefix="hutch-tests-", dir="/var/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def guest_kernel(workspace):
    """A copy that every identity can read."""
    copy = shutil.copytree(os.environ["HUTCH_GUEST_KERNEL"], workspace / "guest-kernel")
    subprocess.run(["chmod", "-R", "a+rX", copy], check=True)
    return copy


@pytest.fixture(scope="session")
def build():
    return Path(os.environ.get("HUTCH_BUILD", REPOSITORY / "build")).resolve()


@pytest.fixture(scope="session")
def prefix(workspace, build):
    if "HUTCH_PREFIX" in os.environ:
        return Path(os.environ["HUTCH_PREFIX"])
    # Moved after installing, since it must not depend on where it was put.
    install = ["cmake", "--install", build, "--prefix", workspace / "installed"]
    subprocess.run(install, check=True, stdout=subprocess.DEVNULL, umask=0o022)
    # A seed's name depends on this time, and workers share seeds.
    os.utime(workspace / "installed/libexec/hutch/guest/kernels/python", (0, 0))
    return (workspace / "installed").rename(workspace / "prefix")


@pytest.fixture(scope="session")
def packages(workspace, build):
    """A folder with the .deb and the tarball."""
    require(shutil.which("dpkg-shlibdeps"), "dpkg-dev")
    pack = [REPOSITORY / "scripts/package", "--from", build, workspace / "packages"]
    subprocess.run(pack, check=True)
    return workspace / "packages"


@pytest.fixture(scope="session")
def node(workspace, prefix):
    """A sanitized build's programs do not run in an image, so another build may be named for it."""
    (workspace / "node").mkdir()
    with Node(workspace / "node") as started:
        release.prepare(started, os.environ.get("HUTCH_TEST_IMAGE_BUILD", prefix))
        yield started


@pytest.fixture(scope="session")
def chart(node):
    return release.Release(node, "hutch", {"base": {"image": GUEST_IMAGE, "pool": 3}}).install()


@pytest.fixture(scope="session")
def probes(workspace):
    """A folder with a program for each file in probes/."""
    require(shutil.which("gcc"), "gcc")
    folder = workspace / "probes"
    folder.mkdir()
    folder.chmod(0o755)
    for source in Path(__file__).with_name("probes").glob("*.c"):
        compile_it = ["gcc", "-Wall", "-Werror", "-pthread", "-o", folder / source.stem, source]
        subprocess.run(compile_it, check=True, umask=0o022)
    return folder


def add_ranged_account(workspace):
    """In the tests' own mount namespace only."""
    lines = {
        "passwd": f"ranged:x:{RANGED_ID}:{RANGED_ID}::/nonexistent:/bin/sh\n",
        "subuid": f"ranged:{SUBORDINATE_BASE}:65536\n",
        "subgid": f"ranged:{SUBORDINATE_BASE}:65536\n",
    }
    for name, line in lines.items():
        copy = workspace / name
        copy.write_text(Path("/etc", name).read_text() + line)
        copy.chmod(0o644)
        subprocess.run(["mount", "--bind", copy, f"/etc/{name}"], check=True)


@pytest.fixture(scope="session")
def identities(workspace):
    """Under root: root, a user with one id and no cgroup, and one with a range and v1 cgroups."""
    if os.getuid() != 0:
        name = pwd.getpwuid(os.getuid()).pw_name
        whole = len(Path("/proc/self/uid_map").read_text().split()[2]) > 1
        has_range = whole and f"{name}:" in Path("/etc/subuid").read_text()
        yield {"caller": Identity(name, os.getuid(), os.getgid(), has_range)}
        return
    add_ranged_account(workspace)
    delegated = [parent / f"tests-{os.getpid()}" for parent in harness.own_v1_cgroups()]
    for folder in delegated:
        folder.mkdir()
        os.chown(folder, RANGED_ID, RANGED_ID)
    yield {
        "caller": Identity("root", 0, 0, True),
        "single": Identity("single", SINGLE_ID, SINGLE_ID, False),
        "ranged": Identity("ranged", RANGED_ID, RANGED_ID, True, delegated),
    }
    for folder in delegated:
        for parent, _, _ in os.walk(folder, topdown=False):
            os.rmdir(parent)


@contextlib.contextmanager
def fresh_hutch(prefix, identities, workspace, who):
    if who not in identities:
        pytest.skip("only root can act as other users")
    identity = identities[who]
    folder = Path(tempfile.mkdtemp(dir=workspace))
    folder.chmod(0o755)
    os.chown(folder, identity.uid, identity.gid)
    made = Hutch(prefix, identity, folder, harness.level)
    yield made
    made.clear()
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(params=USERS)
def hutch(request, prefix, identities, workspace):
    """hutch, as each kind of user in turn."""
    with fresh_hutch(prefix, identities, workspace, request.param) as made:
        yield made


@pytest.fixture
def caller(prefix, identities, workspace):
    """hutch as whoever runs the tests, for behaviour that does not depend on the user."""
    with fresh_hutch(prefix, identities, workspace, "caller") as made:
        yield made


@pytest.fixture(scope="module", params=USERS)
def shared_server(request, own_level, prefix, identities, workspace):
    if own_level.node:
        yield harness.Service(request.getfixturevalue("chart"))
        return
    with fresh_hutch(prefix, identities, workspace, request.param) as made, made.serve() as served:
        yield served


@pytest.fixture
def point_sdk(monkeypatch):
    """Call it with a server, and the SDKs talk to that."""

    def point(server):
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(harness, "pointed", server)
        return server

    return point


@pytest.fixture
def server(shared_server, point_sdk):
    """A server with the default policy, as each kind of user in turn. The SDKs point at it."""
    return point_sdk(shared_server)
