"""All that the OpenAI Agents SDK's E2B client can do, besides what its example does."""

import asyncio
import io
import sys
from pathlib import Path

from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import ExecTimeoutError, Manifest, WorkspaceReadNotFoundError
from agents.sandbox.entries import Dir, File

MANIFEST = Manifest(entries={"src": Dir(children={"a.txt": File(content=b"first")})})


async def fails(kind, call):
    try:
        await call
    except kind:
        return True
    return False


async def main(kind, persistence):
    client = E2BSandboxClient()
    options = E2BSandboxClientOptions(
        kind, exposed_ports=(8000,), workspace_persistence=persistence, pause_on_exit=True
    )
    session = await client.create(manifest=MANIFEST, options=options)
    await session.start()
    assert (await session.exec("cat src/a.txt; exit 3")).exit_code == 3
    await session.write(Path("deep/b.bin"), io.BytesIO(bytes(range(256))))
    assert (await session.read(Path("deep/b.bin"))).read() == bytes(range(256))
    assert [Path(entry.path).name for entry in await session.ls("src")] == ["a.txt"]
    assert await fails(WorkspaceReadNotFoundError, session.read(Path("absent")))
    assert await fails(ExecTimeoutError, session.exec("sleep 30", timeout=0.5))
    assert (await session.resolve_exposed_port(8000)).host.startswith("8000-")

    shell = await session.pty_exec_start("cat", tty=True, yield_time_s=0.5)
    heard = await session.pty_write_stdin(session_id=shell.process_id, chars="marco\n")
    assert b"marco" in heard.output

    saved = await session.persist_workspace()
    await session.rm("deep", recursive=True)
    await session.hydrate_workspace(saved)
    assert (await session.exec("test -e deep/b.bin")).exit_code == 0

    await session.shutdown()
    again = await client.resume(session.state)
    await again.start()
    assert (await again.exec("cat src/a.txt")).stdout == b"first"
    await client.delete(again)
    print("all well")


asyncio.run(main(*sys.argv[1:]))
