"""Ordinary programs work in a run with no flags, and say nothing unusual."""

import shutil
import subprocess

import pytest
from conftest import require
from harness import SYSTEM_PATH


def needs(*programs):
    for program in programs:
        require(shutil.which(program, path=SYSTEM_PATH), program)


def output_of(done):
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


PYTHON_PROGRAMS = {
    "threads": """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(32) as pool:
    print(sum(pool.map(abs, [-1] * 42)))
""",
    **{
        f"multiprocessing by {method}": f"""
import multiprocessing
with multiprocessing.get_context("{method}").Pool(2) as pool:
    print(sum(pool.map(abs, [-40, -2])))
"""
        for method in ("fork", "spawn", "forkserver")
    },
    "a manager": """
import multiprocessing
with multiprocessing.Manager() as manager:
    print(manager.dict(answer=42)["answer"])
""",
    "shared memory": """
from multiprocessing import Process, shared_memory
def fill(name):
    attached = shared_memory.SharedMemory(name)
    attached.buf[0] = 42
memory = shared_memory.SharedMemory(create=True, size=4096)
child = Process(target=fill, args=[memory.name])
child.start(); child.join()
print(memory.buf[0])
memory.close(); memory.unlink()
""",
    "a web server on loopback": """
import functools, http.server, threading, urllib.request
open("/tmp/answer", "w").write("42")
http.server.SimpleHTTPRequestHandler.log_message = lambda *_: None
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory="/tmp")
server = http.server.HTTPServer(("localhost", 8000), handler)
threading.Thread(target=server.handle_request).start()
print(urllib.request.urlopen("http://localhost:8000/answer").read().decode())
""",
    "datagrams to its own name": """
import socket
with socket.socket(type=socket.SOCK_DGRAM) as sock:
    sock.bind((socket.gethostbyname(socket.gethostname()), 0))
    sock.sendto(b"42", sock.getsockname())
    print(sock.recv(2).decode())
""",
    "named and abstract sockets": """
import os, socket
for address, digit in ("/tmp/socket", b"4"), ("\\0abstract", b"2"):
    server = socket.create_server(address, family=socket.AF_UNIX)
    client = socket.socket(socket.AF_UNIX)
    client.connect(address)
    socket.send_fds(client, [digit], [1])
    data, (stdout,), _, _ = socket.recv_fds(server.accept()[0], 1, 1)
    os.write(stdout, data)
print()
""",
    "asyncio subprocesses": """
import asyncio
async def main():
    child = await asyncio.create_subprocess_shell("exit 42")
    print(await child.wait())
asyncio.run(main())
""",
    "a terminal of its own": """
import os, pty
pid, master = pty.fork()
if pid == 0:
    os.execlp("sh", "sh", "-c", "tty -s && echo 42 > /dev/tty; read line")
print(os.read(master, 2).decode())
""",
    "sqlite": """
import sqlite3, tempfile
database = sqlite3.connect(tempfile.mkdtemp() + "/db")
database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (42)")
print(*database.execute("select x from t").fetchone())
""",
    "copying trees": """
import os, shutil
os.makedirs("/tmp/a/b"); open("/tmp/a/b/file", "w").write("42")
shutil.copytree("/tmp/a", "/tmp/c"); os.rename("/tmp/c/b/file", "/tmp/a/moved")
print(open(shutil.move("/tmp/a/moved", os.path.expanduser("~"))).read())
""",
    "facts about the system": """
import getpass, grp, mimetypes, os, pwd, socket, ssl, uuid
assert pwd.getpwuid(os.getuid()).pw_name == getpass.getuser() and grp.getgrgid(os.getgid())
assert os.cpu_count() and os.getloadavg() and uuid.uuid4() and ssl.create_default_context()
assert (1, "lo") in socket.if_nameindex() and mimetypes.guess_type("a.html")[0]
print(42)
""",
}


@pytest.mark.parametrize("name", PYTHON_PROGRAMS)
def test_python(hutch, name):
    assert output_of(hutch.python(PYTHON_PROGRAMS[name])) == "42\n"


NODE_PROGRAMS = {
    "workers": """
        const { Worker } = require("worker_threads");
        const shared = new Int32Array(new SharedArrayBuffer(4));
        const code = `Atomics.store(require("worker_threads").workerData, 0, 42)`;
        const worker = new Worker(code, { eval: true, workerData: shared });
        worker.on("exit", () => console.log(shared[0]));
    """,
    "child processes": """
        const { execSync, fork } = require("child_process");
        if (process.send) process.send(execSync("echo 42").toString().trim(), () => process.exit());
        else fork(__filename).on("message", (message) => console.log(message));
    """,
    "a web server on loopback": """
        const http = require("http");
        const server = http.createServer((_, reply) => reply.end("42\\n")).listen(0, () => {
            http.get({ port: server.address().port, agent: false }, (reply) => {
                reply.pipe(process.stdout);
                server.close();
            });
        });
    """,
    "files and watches": """
        const fs = require("fs");
        require("os").networkInterfaces();
        const watcher = fs.watch("/tmp", (_, name) => { console.log(name); watcher.close(); });
        fs.promises.copyFile(__filename, "/tmp/42");
    """,
}


@pytest.mark.parametrize("name", NODE_PROGRAMS)
def test_node_under_a_memory_limit_far_below_its_reservations(hutch, name):
    needs("node")
    hutch.write(hutch.project / "main.cjs", NODE_PROGRAMS[name])
    assert output_of(hutch("run", "--memory", "256M", "--", "node", "main.cjs")) == "42\n"


def test_make_builds_in_parallel_with_gcc(hutch):
    needs("gcc", "make")
    files = {
        "Makefile": "all:\n\t+$(MAKE) main\nmain: main.o a.o b.o\n",
        "a.c": "int a(void) { return 40; }\n",
        "b.c": "int b(void) { return 2; }\n",
        "main.c": "int a(void), b(void);\nint main(void) { return a() + b(); }\n",
    }
    for name, text in files.items():
        hutch.write(hutch.project / name, text)
    assert output_of(hutch.sh("make -s -j4; ./main; echo $?", "--rw", ".")) == "42\n"
    assert (hutch.project / "main").exists()


def test_system_v_and_posix_ipc(hutch):
    needs("gcc")
    source = r"""
        #include <fcntl.h>
        #include <mqueue.h>
        #include <stdio.h>
        #include <sys/msg.h>
        #include <sys/sem.h>
        #include <sys/shm.h>
        #include <unistd.h>

        int main(void)
        {
            int *shared = shmat(shmget(IPC_PRIVATE, 4096, 0600), NULL, 0);
            int semaphore = semget(IPC_PRIVATE, 1, 0600), queue = msgget(IPC_PRIVATE, 0600);
            mqd_t named = mq_open("/queue", O_RDWR | O_CREAT, 0600, NULL);
            struct { long type; int value; } message = { 1 };
            char text[8192] = "";

            alarm(30);
            if (fork() == 0) {
                *shared = 1;
                message.value = 2;
                msgsnd(queue, &message, sizeof(int), 0);
                mq_send(named, "3", 1, 0);
                return semop(semaphore, &(struct sembuf){ 0, 1, 0 }, 1);
            }
            if (semop(semaphore, &(struct sembuf){ 0, -1, 0 }, 1) < 0)
                return 1;
            msgrcv(queue, &message, sizeof(int), 0, 0);
            mq_receive(named, text, sizeof(text), NULL);
            printf("%d %d %s", *shared, message.value, text);
        }
    """
    done = hutch.sh("gcc -x c -o /tmp/ipc - -lrt && /tmp/ipc", input=source)
    assert output_of(done) == "1 2 3"


def test_git_commits_inside_and_the_host_reads_it(hutch):
    needs("git")
    hutch.write(hutch.project / "file", "text\n")
    script = """
        git config --global user.name Tester; git config --global user.email tester@example.com
        git init -q -b main . && git add file && git commit -qm first && git gc -q
    """
    assert output_of(hutch.sh(script, "--rw", ".")) == ""
    script = "git status --short && git clone -q . /tmp/clone && cat /tmp/clone/file"
    assert output_of(hutch.sh(script)) == "text\n"
    log = hutch.identity.wrap(["git", "log", "--format=%s"])
    assert subprocess.check_output(log, cwd=hutch.project, env=hutch.env) == b"first\n"


def test_archives_unpack_with_their_modes(hutch):
    hutch.write(hutch.project / "folder/script", "#!/bin/sh\necho 42\n", 0o755)
    script = "tar cz folder | tar xz -C /tmp && cp -a /tmp/folder ~ && ~/folder/script"
    assert output_of(hutch.sh(script)) == "42\n"


def test_orphans_are_reaped(hutch):
    script = "orphan=$(sleep 0.1 & echo $!); while test -e /proc/$orphan; do sleep 0.05; done"
    assert output_of(hutch.sh(script, "--timeout", "30s")) == ""
