"""What smolagents' executor and Deep Agents' backend can do, besides what their examples do."""

from e2b import Sandbox
from langchain_e2b import E2BSandbox
from smolagents import AgentError, AgentLogger, E2BExecutor

executor = E2BExecutor([], AgentLogger(0))
executor.send_variables({"given": {"a": [1, 2]}})
assert executor("print('said'); sum(given['a'])").logs.strip() == "said"
assert executor("sum(given['a'])").output == "3"
assert executor("from PIL import Image; Image.new('RGB', (5, 7))").output.size == (5, 7)
try:
    executor("1 / 0")
    raise SystemExit("no error")
except AgentError as error:
    assert "ZeroDivisionError" in str(error)
executor.cleanup()

with Sandbox.create() as sandbox:
    backend = E2BSandbox(sandbox=sandbox)
    path = "/home/user/new/a.txt"
    assert backend.upload_files([(path, b"needle\n")])[0].error is None
    found, absent, folder = backend.download_files([path, "/home/user/absent", "/home/user"])
    assert (found.content, absent.error, folder.error) == (
        b"needle\n",
        "file_not_found",
        "is_directory",
    )
    assert "needle" in backend.read(path).file_data["content"]
    assert [entry["path"] for entry in backend.ls("/home/user/new").entries] == [path]
    assert len(backend.grep("needle", "/home/user/new").matches) == 1
    assert len(backend.glob("**/*.txt", "/home/user").matches) == 1
    assert backend.execute("exit 3").exit_code == 3
    assert backend.execute("sleep 30", timeout=1).exit_code == 124
print("all well")
