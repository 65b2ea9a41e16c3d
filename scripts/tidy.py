"""Runs clang-tidy on each C file, but for those that passed before with the very same inputs."""

import argparse
import concurrent.futures
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
Command = dict[str, str]


@functools.cache
def file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def fingerprint(command: Command, version: bytes) -> str:
    """Of all that the verdict depends on, wherever the checkout is."""
    argv = shlex.split(command["command"])
    del argv[argv.index("-o") : argv.index("-o") + 2]
    rule = subprocess.check_output([*argv, "-M"], cwd=command["directory"], text=True)
    inputs = [f"{REPOSITORY}/.clang-tidy", __file__, *shlex.split(rule.replace("\\\n", ""))[1:]]
    flags = shlex.join(argv).replace(command["directory"], "").replace(str(REPOSITORY), "")
    digests = b"".join(file_digest(Path(command["directory"], path)) for path in inputs)
    return hashlib.sha256(version + flags.encode() + digests).hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    # Some files are compiled twice. On its second pass, clang-tidy 14 no longer knows va_start.
    listed = json.loads((options.build / "compile_commands.json").read_text())
    commands: dict[str, Command] = {command["file"]: command for command in listed}
    database = options.build / "tidy"
    for folder in database, options.cache:
        folder.mkdir(parents=True, exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps([*commands.values()]))

    version = subprocess.check_output([options.program, "--version"]).partition(b"Host CPU")[0]
    # Compiler warnings are the build's business. PyPI's clang-tidy has no stddef.h: gcc lends its.
    headers = subprocess.check_output(["gcc", "-print-file-name=include"], text=True).strip()
    tidy = [options.program, "--quiet", f"-p={database}", "--extra-arg=-w"]
    tidy.append(f"--extra-arg=-idirafter{headers}")

    def passes(file: Path) -> bool:
        command = commands.get(str(file.resolve()))
        verdict = options.cache / fingerprint(command, version) if command else None
        if verdict and verdict.exists():
            return True
        done = subprocess.run([*tidy, file], capture_output=True, text=True, check=False)
        said = re.sub(r"(?m)^\d+ warnings? generated\.\n", "", done.stdout + done.stderr)
        print(said, end="", flush=True)
        if verdict and done.returncode == 0:
            verdict.touch()
        return done.returncode == 0

    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(passes, options.files))) else 1


if __name__ == "__main__":
    sys.exit(main())
