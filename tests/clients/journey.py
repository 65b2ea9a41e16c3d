"""What an application does, through whichever Python SDK is on the path: journey.py sync|async.

It runs under `hutch serve --`. Each leg is taken if the SDK has the call, and is then named.
"""

import asyncio
import importlib.metadata
import importlib.util
import inspect
import os
import sys
import urllib.request

import e2b

# Without these the SDKs would turn to E2B's own service.
for variable in "E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL":
    assert os.environ[variable].startswith("http://127.0.0.1:")

IS_ASYNC = sys.argv[1] == "async"


def api(name, module=e2b):
    return getattr(module, f"Async{name}" if IS_ASYNC else name, None)


Sandbox, Volume, Secret = api("Sandbox"), api("Volume"), api("Secret")


async def do(result):
    return await result if inspect.isawaitable(result) else result


async def output(sandbox, command):
    return (await do(sandbox.commands.run(command))).stdout.strip()


async def commands(sandbox):
    assert await output(sandbox, "echo $WORD é") == "word é"
    reader = await do(sandbox.commands.run("head -n1", background=True, stdin=True))
    assert [each.pid for each in await do(sandbox.commands.list())] == [reader.pid]
    again = await do(sandbox.commands.connect(reader.pid))
    await do(sandbox.commands.send_stdin(reader.pid, "line\n"))
    assert (await do(again.wait())).stdout == (await do(reader.wait())).stdout == "line\n"


async def terminals(sandbox):
    seen = []
    listening = {"on_data": seen.append} if IS_ASYNC else {}
    terminal = await do(sandbox.pty.create(e2b.PtySize(24, 80), **listening))
    # At its prompt, bash reads the size and writes it back, which may undo a resize.
    await do(sandbox.pty.send_stdin(terminal.pid, b">busy; read; stty size; exit 0\n"))
    await output(sandbox, "until rm busy; do sleep 0.02; done")
    await do(sandbox.pty.resize(terminal.pid, e2b.PtySize(43, 132)))
    await do(sandbox.pty.send_stdin(terminal.pid, b"\n"))
    await do(terminal.wait() if IS_ASYNC else terminal.wait(on_pty=seen.append))
    assert b"43 132" in b"".join(seen)


async def files(sandbox):
    data, events = os.urandom(100_000), []
    assert await do(sandbox.files.make_dir("folder"))
    watch = await do(sandbox.files.watch_dir("folder", *[events.append] * IS_ASYNC))
    await do(sandbox.files.write("folder/a", data))
    await do(sandbox.files.rename("folder/a", "folder/b"))
    assert await do(sandbox.files.read("folder/b", format="bytes")) == data
    listed = await do(sandbox.files.list("folder"))
    assert [(entry.name, entry.size) for entry in listed] == [("b", len(data))]
    while "b" not in [event.name for event in events]:
        events += [] if IS_ASYNC else watch.get_new_events()
        await asyncio.sleep(0.02)
    await do(watch.stop())
    with urllib.request.urlopen(sandbox.download_url("folder/b")) as response:
        assert response.read() == data
    await do(sandbox.files.remove("folder"))
    assert not await do(sandbox.files.exists("folder"))


async def pauses(sandbox):
    sleeper = await do(sandbox.commands.run("sleep 60", background=True))
    await do(sleeper.disconnect())
    await do(sandbox.beta_pause())
    query = e2b.SandboxQuery(metadata={"a b": "c&d"}, state=[e2b.SandboxState.PAUSED])
    listed = await do(Sandbox.list(query).next_items())
    assert [each.sandbox_id for each in listed] == [sandbox.sandbox_id]
    again = await do(Sandbox.connect(sandbox.sandbox_id))
    assert await do(again.commands.kill(sleeper.pid))
    await do(again.set_timeout(600))
    assert (await do(again.get_info())).state == e2b.SandboxState.RUNNING
    while not (metrics := await do(again.get_metrics())):
        await asyncio.sleep(0.1)
    assert metrics[-1].mem_total > 0


async def snapshots(sandbox):
    await do(sandbox.files.write("note", "kept"))
    snapshot = await do(sandbox.create_snapshot())
    copy = await do(Sandbox.create(snapshot.snapshot_id))
    assert await output(copy, "cat note") == "kept"
    await do(copy.kill())
    assert await do(Sandbox.delete_snapshot(snapshot.snapshot_id))


async def volumes(_):
    volume = await do(Volume.create("data"))
    await do(volume.write_file("/in", "from outside"))
    mounting = await do(Sandbox.create(volume_mounts={"/data": "data"}))
    assert await output(mounting, "cat /data/in; echo -n from inside > /data/out") == "from outside"
    await do(mounting.kill())
    assert await do(volume.read_file("/out")) == "from inside"
    assert sorted(entry.name for entry in await do(volume.list("/"))) == ["in", "out"]
    assert await do(Volume.destroy(volume.volume_id))


async def secrets(_):
    await do(Secret.create("token", "made-up"))
    await do(Secret.update("token", "made-up-too"))
    assert (await do(Secret.get_info("token"))).version == 2
    assert await do(Secret.destroy("token"))
    assert not await do(Secret.exists("token"))


async def cells(_):
    sandbox = await do(api("Sandbox", importlib.import_module("e2b_code_interpreter")).create())
    context = await do(sandbox.create_code_context(cwd="/tmp"))
    await do(sandbox.run_code("import os", context=context))
    assert (await do(sandbox.run_code("os.getcwd()", context=context))).text == "/tmp"
    assert (await do(sandbox.run_code("os"))).error.name == "NameError"
    await do(sandbox.kill())


async def main():
    print(importlib.metadata.version("e2b"))
    sandbox = await do(Sandbox.create(envs={"WORD": "word"}, metadata={"a b": "c&d"}))
    for leg, is_known in {
        commands: True,
        terminals: True,
        files: True,
        pauses: True,
        snapshots: hasattr(Sandbox, "create_snapshot"),
        volumes: Volume,
        secrets: Secret,
        cells: importlib.util.find_spec("e2b_code_interpreter"),
    }.items():
        if is_known:
            await leg(sandbox)
            print(leg.__name__)
    assert await do(sandbox.kill())
    assert not await do(sandbox.is_running())


asyncio.run(main())
