"""For the tests of template builds: a tiny base image, and ways to build on it and look inside."""

import shutil
import subprocess

from conftest import require

BASE = "FROM tiny\n"
PASSWD = "root:x:0:0::/root:/bin/sh\napp:x:1234:2345::/home/app:/bin/sh\n"
GROUP = "root:x:0:\napps:x:2345:\nextra:x:77:app\n"


def import_tiny(hutch):
    """Makes the template `tiny`: busybox, with /bin as a link to /usr/bin, and a user `app`."""
    busybox = shutil.which("busybox")
    require(busybox, "busybox-static")
    root = hutch.folder / "tiny"
    programs = hutch.mkdir(root / "usr/bin")
    hutch.own(shutil.copy(busybox, programs))
    names = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True)
    for name in set(names.stdout.split()) - {"busybox"}:
        (programs / name).symlink_to("busybox")
        hutch.own(programs / name)
    (root / "bin").symlink_to("usr/bin")
    hutch.own(root / "bin")
    hutch.write(root / "etc/passwd", PASSWD)
    hutch.write(root / "etc/group", GROUP)
    hutch.mkdir(root / "tmp").chmod(0o1777)
    done = hutch("template", "import", "tiny", root)
    assert done.returncode == 0, done.stderr
    return hutch


def add_files(hutch, **files):
    """Puts files in the context. In a name, __ stands for a slash."""
    for name, text in files.items():
        hutch.write(hutch.project / name.replace("__", "/"), text)


def attempt(hutch, dockerfile, *flags, name="made", **options):
    return hutch("template", "build", name, "-f", "-", *flags, input=dockerfile, **options)


def build(hutch, dockerfile, *flags, **options):
    done = attempt(hutch, dockerfile, *flags, **options)
    assert done.returncode == 0, done.stderr
    return done


def printed(done):
    """The lines that a build's steps printed."""
    return [line[4:] for line in done.stderr.splitlines() if line.startswith("  | ")]


def cached(done):
    """The numbers of the lines whose steps came from the cache."""
    lines = done.stderr.splitlines()
    return [int(line.split(":")[2]) for line in lines if line.endswith("(cached)")]


def look(hutch, script, name="made"):
    """What a script prints as root in a template, with the owners that a server's guests see."""
    dockerfile = f"FROM {name}\nUSER root\nRUN {script}"
    return printed(build(hutch, dockerfile, "--no-cache", name="looked"))


def names(hutch):
    return hutch("template", "ls").stdout


def litter(hutch):
    return list((hutch.state / "templates/work").iterdir())
