"""What a run sees of the host's files, and how files get back out."""

import os
import shutil
import stat
import subprocess

import pytest
from harness import SYSTEM_PATH

OTHER_ID = 61003
only_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can make others' files")


def tree(folder):
    """Every file's text, by its relative path."""
    files = (path for path in folder.rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


def test_the_current_folder_is_shown_read_only_at_its_own_path(hutch):
    hutch.write(hutch.project / "private", "mine\n", 0o600)
    hutch.project.chmod(0o700)
    done = hutch.sh("pwd; cat private; touch new; echo x >> private; rm -f private; chmod 777 .")
    assert done.stdout == f"{hutch.project}\nmine\n"
    assert done.stderr.count("Read-only file system") == 4
    assert tree(hutch.project) == {"private": "mine\n"}


def test_a_neighbour_of_the_current_folder_is_seen_only_when_named(hutch):
    file = hutch.write(hutch.folder / "neighbour/file", "canary")
    (hutch.project / "link").symlink_to(file)
    script = f"cat {file} ../neighbour/file link"
    hidden = hutch.sh(script)
    assert (hidden.stdout, hidden.stderr.count("No such file")) == ("", 3)
    assert hutch.sh(script, "--ro", "../neighbour").stdout == "canary" * 3


def test_scratch_folders_start_empty_and_are_forgotten(hutch):
    name = hutch.folder.name
    hutch.write(hutch.home / ".ssh/id_ed25519", "canary")
    script = f"ls -A /tmp; ls -A /dev/shm; ls -A ~; touch {{/tmp,/var/tmp,/dev/shm,~}}/{name}"
    for _ in range(2):
        done = hutch.sh(script)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    for folder in "/tmp", "/var/tmp", "/dev/shm", hutch.home:
        assert not os.path.exists(f"{folder}/{name}")


def test_ro_shows_a_folder_or_a_file_at_another_path(hutch):
    file = hutch.write(hutch.home / "data/file", "text\n")
    flags = ["--ro", "~/data:/deep/down", "--ro", f"{file}:/etc/one file"]
    done = hutch.sh("cat /deep/down/file '/etc/one file'; touch /deep/down/new; ls ~", *flags)
    assert done.stdout == "text\ntext\n"
    assert "Read-only file system" in done.stderr
    assert tree(file.parent) == {"file": "text\n"}


def test_rw_changes_reach_the_host_and_belong_to_the_caller(hutch):
    for name in "edited", "moved", "removed":
        hutch.write(hutch.project / name, "old\n", 0o600)
    script = "mkdir sub; echo new > sub/made; echo more >> edited; mv moved sub; rm removed"
    done = hutch.sh(script + "; ln edited sub/twin", "--rw", ".", umask=0o027)
    assert (done.returncode, done.stderr) == (0, "")
    assert tree(hutch.project) == {
        "edited": "old\nmore\n",
        "sub/twin": "old\nmore\n",
        "sub/made": "new\n",
        "sub/moved": "old\n",
    }
    assert {owner(path) for path in hutch.project.rglob("*")} == {owner(hutch.project)}
    assert stat.S_IMODE((hutch.project / "sub/made").stat().st_mode) == 0o640


def test_rw_can_name_one_file(hutch):
    for name in "open", "closed":
        hutch.write(hutch.project / name, "old")
    hutch.sh("printf new | tee open closed", "--rw", "open")
    assert tree(hutch.project) == {"open": "new", "closed": "old"}


@pytest.mark.parametrize(
    ("flags", "written"),
    [("--rw sub", "sub/new"), ("--ro sub --rw .", "new"), ("--rw . --ro sub", "new")],
)
def test_the_innermost_path_decides_whether_it_is_writable(hutch, flags, written):
    hutch.mkdir(hutch.project / "sub")
    hutch.sh("touch new sub/new", *flags.split())
    assert tree(hutch.project) == {written: ""}


def test_rw_paths_are_outside_the_disk_limit(caller):
    done = caller.sh("head -c 4M /dev/zero > big", "--rw", ".", "--disk", "1M")
    assert (done.returncode, done.stderr) == (0, "")
    assert (caller.project / "big").stat().st_size == 4 << 20


@only_root
def test_under_root_new_files_belong_to_the_folders_owner(caller):
    theirs = caller.write(caller.project / "theirs", "old\n", 0o600)
    for path in theirs, caller.project:
        os.chown(path, OTHER_ID, OTHER_ID + 1)
    done = caller.sh("echo more >> theirs; mkdir sub; touch sub/new", "--rw", ".")
    assert (done.returncode, done.stderr) == (0, "")
    assert theirs.read_text() == "old\nmore\n"
    assert {owner(path) for path in caller.project.rglob("*")} == {(OTHER_ID, OTHER_ID + 1)}


@only_root
def test_a_third_partys_private_file_stays_closed(hutch):
    for name, mode in ("private", 0o600), ("public", 0o644):
        os.chown(hutch.write(hutch.project / name, name, mode), OTHER_ID, OTHER_ID)
    done = hutch.sh("cat private public", "--rw", ".")
    assert done.stdout == "public"
    assert "private: Permission denied" in done.stderr


@only_root
def test_a_mount_inside_a_read_only_folder_is_read_only_too(hutch):
    inner = hutch.mkdir(hutch.project / "inner")
    source = hutch.write(hutch.folder / "source/file", "text").parent
    subprocess.run(["mount", "--bind", source, inner], check=True)
    try:
        done = hutch.sh("cat inner/file; touch inner/new")
    finally:
        subprocess.run(["umount", inner], check=True)
    assert done.stdout == "text"
    assert "Read-only file system" in done.stderr


@pytest.mark.parametrize("where", ["home", "home by a link", "above home", "/", "/var/tmp"])
def test_a_current_folder_that_holds_too_much_is_not_shown_and_a_line_says_so(hutch, where):
    canary = hutch.write(hutch.home / "secret", "canary")
    env = {}
    if where == "home by a link":
        (hutch.folder / "link").symlink_to(hutch.home)
        env["HOME"] = str(hutch.folder / "link")
    cwd = {"home": hutch.home, "home by a link": hutch.home, "above home": hutch.folder}
    cwd = cwd.get(where, where)
    done = hutch.sh(f"cat {canary} 2> /dev/null; pwd", cwd=cwd, env=env)
    assert (done.returncode, done.stdout) == (0, f"{env.get('HOME', hutch.home)}\n")
    assert done.stderr.count("\n") == 1
    assert f"the current folder, {cwd}, is not shown" in done.stderr
    assert "--ro" in done.stderr


def test_the_home_folder_is_shown_when_it_is_named(hutch):
    hutch.write(hutch.home / "file", "text")
    done = hutch.sh("cat file", "--ro", ".", cwd=hutch.home)
    assert (done.stdout, done.stderr) == ("text", "")


def test_the_state_folder_is_covered_in_a_folder_that_holds_it(hutch):
    key = hutch.write(hutch.state / "key", "canary")
    shown = hutch.write(hutch.home / "file", "text")
    assert hutch.sh(f"cat {key} {shown}", "--ro", hutch.folder).stdout == "text"


def test_a_project_under_the_home_folder_brings_nothing_else_of_it(hutch):
    hutch.write(hutch.home / "code/other/file", "canary")
    project = hutch.write(hutch.home / "code/project/file", "text").parent
    done = hutch.sh("touch ~/writable && find ~ -type f | sort", cwd=project)
    assert (done.stdout.split(), done.stderr) == ([f"{project}/file", f"{hutch.home}/writable"], "")


@pytest.mark.parametrize("path", ["/out", "/tmp", "/tmp/deep/out", "~/out"])
def test_out_copies_files_to_a_new_folder_of_the_callers(hutch, path):
    script = f"cd {path}; mkdir -p a/b; seq 200000 > a/b/long; : > empty; echo é > '.odd name'"
    done = hutch.sh(script, "--out", f"{path}:new/results")
    assert (done.returncode, done.stderr) == (0, "")
    long = "".join(f"{number}\n" for number in range(1, 200001))
    assert tree(hutch.project / "new/results") == {
        "a/b/long": long,
        "empty": "",
        ".odd name": "é\n",
    }
    assert {owner(made) for made in hutch.project.rglob("*")} == {owner(hutch.project)}


def test_several_outs_add_to_what_their_folders_hold(caller):
    caller.write(caller.project / "one/kept", "old")
    caller.write(caller.project / "one/file", "old and longer")
    caller.sh("printf 1 > /a/file; printf 2 > /b/file", "--out", "/a:one", "--out", "/b:two")
    assert tree(caller.project) == {"one/kept": "old", "one/file": "1", "two/file": "2"}


@pytest.mark.parametrize(
    ("flags", "ending", "status"),
    [
        ([], "exit 3", 3),
        ([], "kill -KILL $$", 137),
        (["--timeout=2s"], "sleep 60", 124),
        (["--disk=1M"], "head -c 2M /dev/zero > /tmp/fill", 1),
        (["--memory=64M"], "exec dd if=/dev/zero of=/dev/null bs=128M count=200", 137),
    ],
    ids=["failure", "signal", "timeout", "disk", "memory"],
)
def test_out_is_copied_however_the_command_ends(caller, flags, ending, status):
    done = caller.sh(f"printf partial > /out/file; {ending}", "--out", "/out:results", *flags)
    assert done.returncode == status
    assert tree(caller.project) == {"results/file": "partial"}


def test_out_names_and_leaves_out_links_and_special_files(hutch):
    canary = hutch.write(hutch.home / "secret", "canary")
    script = f"""
        cd /out; printf text > file; mkfifo fifo
        ln -s {canary} to-host; ln -s {canary.parent} to-folder; ln -s /proc/1/exe to-agent
        python3 -c 'import socket; socket.socket(socket.AF_UNIX).bind("socket")'
    """
    done = hutch.sh(script, "--out", "/out:results", timeout=30)
    assert done.returncode == 0
    assert os.listdir(hutch.project / "results") == ["file"]
    for name in "fifo", "to-host", "to-folder", "to-agent", "socket":
        assert f"left out {name}: it is not a regular file" in done.stderr


def test_an_out_folder_that_the_guest_turns_into_a_link_is_not_followed_on_the_host(hutch):
    hutch.write(hutch.home / "secret", "canary")
    script = f"rmdir /tmp/out && ln -s {hutch.home} /tmp/out && echo linked"
    assert hutch.sh(script, "--out", "/tmp/out:results").stdout == "linked\n"
    assert os.listdir(hutch.project / "results") == []


def test_out_keeps_only_the_executable_bit_of_a_mode(hutch):
    script = "cd /out; touch a b c; mkdir d; touch d/e; chmod 1777 a d; chmod 666 b; chmod 400 c"
    assert hutch.sh(script, "--out", "/out:results", umask=0o022).returncode == 0
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in hutch.project.glob("*/*")}
    assert modes == {"a": 0o755, "b": 0o644, "c": 0o644, "d": 0o755}


def test_out_fails_aloud_for_a_file_that_it_cannot_read(caller):
    done = caller.sh("cd /out; touch open shut; chmod 0 shut", "--out", "/out:results")
    assert (done.returncode, tree(caller.project)) == (125, {"results/open": ""})
    assert "left out shut: Permission denied" in done.stderr


@pytest.mark.parametrize(
    "filler",
    ["truncate -s 64M big", "head -c 1M /dev/zero > big; for i in {1..20}; do ln big big$i; done"],
    ids=["sparse file", "hard links"],
)
def test_out_copies_no_more_than_the_disk_limit(caller, filler):
    script = f"cd /out; {filler}"
    done = caller.sh(script, "--out", "/out:limited", "--disk", "4M")
    assert done.returncode == 125
    assert "disk limit (4M); raise it with --disk" in done.stderr
    assert sum(path.stat().st_size for path in caller.project.glob("limited/*")) <= 4 << 20
    assert caller.sh(script, "--out", "/out:roomy", "--disk", "64M").returncode == 0
    assert sum(path.stat().st_size for path in caller.project.glob("roomy/*")) > 20 << 20


def test_out_copies_many_files(caller):
    done = caller.sh("for i in {1..3000}; do echo $i > /out/$i; done", "--out", "/out:results")
    assert done.returncode == 0
    assert tree(caller.project / "results") == {str(i): f"{i}\n" for i in range(1, 3001)}


def test_out_never_writes_through_what_lies_in_the_hosts_folder(hutch):
    outside = hutch.write(hutch.folder / "outside/canary", "untouched").parent
    results = hutch.mkdir(hutch.project / "results")
    (results / "link").symlink_to(outside / "canary")
    (results / "dangling").symlink_to(outside / "new")
    (results / "folder").symlink_to(outside)
    (results / "hard").hardlink_to(outside / "canary")
    os.mkfifo(results / "fifo")
    names = ["link", "dangling", "hard", "fifo"]
    script = f"cd /out; mkdir folder; printf new | tee folder/canary {' '.join(names)}"
    done = hutch.sh(script, "--out", "/out:results", timeout=30)
    assert tree(outside) == {"canary": "untouched"}
    assert done.returncode == 125
    assert "left out folder/canary" in done.stderr
    for name in names:
        assert stat.S_ISREG((results / name).lstat().st_mode)
        assert (results / name).read_text() == "new"


def test_a_guest_cannot_redirect_out_by_replacing_the_hosts_folder(hutch):
    outside = hutch.mkdir(hutch.folder / "outside")
    script = f"printf new > /out/file; mv results moved; ln -s {outside} results"
    flags = ["--rw", ".", "--out", "/out:results"]
    assert hutch.sh(script, *flags).returncode == 0
    assert tree(hutch.project / "moved") == {"file": "new"}
    # The link is still there for the next run.
    done = hutch.sh("printf new > /out/file", *flags)
    assert tree(outside) == {}
    assert done.returncode == 125
    assert "a link leads" in done.stderr


# Toolchains. Each layout is the real one in small: scripts that need their other parts, the folders
# that go on PATH, and the files where credentials are kept. Every `tool` prints "works".

LAYOUTS = {
    "pyenv": {
        "path": [".pyenv/shims", ".pyenv/bin"],
        "files": {
            ".pyenv/shims/tool": "exec {home}/.pyenv/libexec/pyenv exec tool",
            ".pyenv/libexec/pyenv": 'cd {home}/.pyenv; exec "versions/$(tail -1 version)/bin/$2"',
            ".pyenv/version": "3.12.1",
            ".pyenv/versions/3.12.1/bin/tool": "exec {home}/.pyenv/versions/3.12.1/lib/part",
            ".pyenv/versions/3.12.1/lib/part": "echo works",
        },
        "links": {".pyenv/bin/pyenv": "../libexec/pyenv"},
        "secrets": [".pyenv/versions/3.12.1/pip.conf", ".pypirc", ".config/pip/pip.conf"],
    },
    "pyenv with environments": {
        "path": [".pyenv/shims"],
        "files": {
            ".pyenv/shims/tool": "exec {home}/.pyenv/versions/work/bin/tool",
            ".pyenv/versions/3.12.1/envs/work/bin/tool": "echo works",
            ".pyenv/versions/miniconda3-latest/bin/conda": "",
        },
        "links": {".pyenv/versions/work": "{home}/.pyenv/versions/3.12.1/envs/work"},
        "secrets": [
            ".pyenv/versions/3.12.1/envs/work/pip.conf",
            ".pyenv/versions/miniconda3-latest/.condarc",
        ],
    },
    "nvm": {
        "path": [".nvm/versions/node/v22.1.0/bin"],
        "files": {".nvm/versions/node/v22.1.0/lib/node_modules/tool/cli": "echo works"},
        "links": {".nvm/versions/node/v22.1.0/bin/tool": "../lib/node_modules/tool/cli"},
        "secrets": [".npmrc", ".nvm/.npmrc", ".nvm/versions/node/v22.1.0/etc/npmrc"],
    },
    "rustup": {
        "path": [".cargo/bin"],
        "files": {
            ".cargo/bin/rustup": "cd ~/.rustup; toolchains/$(tail -1 settings.toml)/bin/tool",
            ".rustup/settings.toml": "stable",
            ".rustup/toolchains/stable/bin/tool": "echo works",
        },
        "links": {".cargo/bin/tool": "rustup"},
        "secrets": [".cargo/credentials.toml", ".cargo/credentials", ".cargo/config.toml"],
    },
    "conda": {
        "path": ["miniconda3/envs/work/bin", "miniconda3/condabin"],
        "files": {
            "miniconda3/envs/work/bin/tool": "exec {home}/miniconda3/envs/work/share/part",
            "miniconda3/envs/work/share/part": "exec conda",
            "miniconda3/condabin/conda": "exec {home}/miniconda3/bin/python",
            "miniconda3/bin/python": "exec {home}/miniconda3/lib/part",
            "miniconda3/lib/part": "echo works",
        },
        "links": {},
        "secrets": [
            ".condarc",
            ".conda/tokens",
            "miniconda3/.condarc",
            "miniconda3/pkgs/urls.txt",
            "miniconda3/envs/work/.condarc",
            "miniconda3/envs/work/conda-meta/state",
            "miniconda3/envs/work/etc/conda/activate.d/env_vars.sh",
        ],
    },
    "uv": {
        "path": [".local/bin"],
        "files": {
            ".local/share/uv/tools/tool/bin/tool": "~/.local/share/uv/tools/tool/bin/python",
            ".local/share/uv/python/cpython-3.13/bin/python": "echo works",
        },
        "links": {
            ".local/bin/tool": "{home}/.local/share/uv/tools/tool/bin/tool",
            ".local/share/uv/tools/tool/bin/python": "../../../python/cpython-3.13/bin/python",
        },
        "secrets": [
            ".netrc",
            ".config/uv/uv.toml",
            ".local/share/uv/credentials/credentials.toml",
            ".local/share/keyrings/login.keyring",
        ],
    },
    "a folder of scripts": {
        "path": ["bin", ""],
        "files": {"bin/tool": "echo works"},
        "links": {},
        "secrets": [".ssh/id_ed25519", "lib/notes", "share/notes"],
    },
}


def lay_out(hutch, layout):
    """Returns the variables that activate it."""
    home = hutch.home
    for name, line in layout["files"].items():
        hutch.write(home / name, f"#!/bin/sh\n{line.format(home=home)}\n", 0o700)
    for name, target in layout["links"].items():
        hutch.mkdir((home / name).parent)
        (home / name).symlink_to(target.format(home=home))
    for name in layout["secrets"]:
        hutch.write(home / name, "canary", 0o600)
    return {"PATH": ":".join([*(str(home / folder) for folder in layout["path"]), SYSTEM_PATH])}


def find_canaries(hutch, *flags, **options):
    done = hutch.sh(f"grep -rlsx canary {hutch.folder}", *flags, **options)
    assert done.stderr == ""
    return {os.path.relpath(path, hutch.home) for path in done.stdout.splitlines()}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_toolchain_on_path_runs_without_its_credentials(hutch, name):
    env = lay_out(hutch, LAYOUTS[name])
    done = hutch("run", "--", "tool", env=env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "works\n", "")
    assert find_canaries(hutch, env=env) == set()
    assert find_canaries(hutch, "--ro", "~", env=env) == set(LAYOUTS[name]["secrets"])


def test_a_toolchain_is_read_only_and_is_not_shown_unless_on_path(hutch):
    env = lay_out(hutch, LAYOUTS["rustup"])
    done = hutch.sh("touch ~/.cargo/bin/new; touch ~/.cargo/cache && echo ok", env=env)
    assert (done.stdout, done.stderr.count("Read-only file system")) == ("ok\n", 1)
    assert not (hutch.home / ".cargo/cache").exists()
    assert hutch.sh("ls -A ~").stdout == ""


def make_venv(folder, python="/usr/bin/python3"):
    subprocess.run([python, "-m", "venv", "--without-pip", folder], check=True, umask=0o022)
    (packages,) = folder.glob("lib/python3*/site-packages")
    (packages / "installed.py").write_text("word = 'works'")
    return {"PATH": f"{folder}/bin:{SYSTEM_PATH}", "VIRTUAL_ENV": str(folder)}


USE_VENV = ["run", "--", "python", "-c", "import installed, sys; print(installed.word, sys.prefix)"]


def test_an_active_venv_runs_without_its_credentials(hutch):
    venv = hutch.mkdir(hutch.home / "other-project") / ".venv"
    env = make_venv(venv)
    for secret in venv / "pip.conf", venv / ".env", venv.parent / ".env":
        hutch.write(secret, "canary")
    assert hutch(*USE_VENV, env=env).stdout == f"works {venv}\n"
    assert find_canaries(hutch, env=env) == set()


def test_a_venv_brings_the_interpreter_that_it_was_made_from(hutch):
    base = hutch.mkdir(hutch.home / "pythons/3/bin")
    shutil.copy("/usr/bin/python3", base)
    hutch.write(base.parent / "pip.conf", "canary")
    venv = hutch.project / ".venv"
    env = make_venv(venv, base / "python3")
    assert hutch(*USE_VENV, env=env).stdout == f"works {venv}\n"
    assert find_canaries(hutch, env=env) == set()


def test_links_planted_in_a_venv_bring_nothing_else_into_view(hutch):
    venv = hutch.mkdir(hutch.home / "other-project") / ".venv"
    env = make_venv(venv)
    keys = hutch.write(hutch.home / ".ssh/id_ed25519", "canary").parent
    (venv / "share").symlink_to(keys)
    (venv / "libexec").symlink_to(hutch.home)
    (venv / "pkg").symlink_to(hutch.write(hutch.home / "work/include/key", "canary").parents[1])
    assert hutch(*USE_VENV, env=env).stdout == f"works {venv}\n"
    assert find_canaries(hutch, env=env) == set()
    (venv / "pyvenv.cfg").write_text(f"home = {keys}\n")
    assert find_canaries(hutch, env=env) == set()
