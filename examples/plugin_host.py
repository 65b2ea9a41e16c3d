"""Passes records through customers' plugins, each call in a fresh V8 isolate.

    templates/build isolate
    hutch serve -- python examples/plugin_host.py plugin.ts other.js < records.jsonl

A plugin is JavaScript or TypeScript that defines `transform(record)`. It returns the record for
the next plugin, or null to drop it. A record on which a plugin fails or hangs is reported on
stderr, and the rest go on. What `fetch` may reach is set by the server's --allow.
"""

import argparse
import json
import sys
from pathlib import Path

from e2b import TimeoutException
from e2b_code_interpreter.code_interpreter_sync import Sandbox

CALL = "\n;({ record: (await transform(JSON.parse(env.RECORD))) ?? null })"


class PluginError(Exception):
    pass


def transform(sandbox: Sandbox, plugin: str, record: object, timeout_s: float) -> object:
    try:
        execution = sandbox.run_code(
            plugin + CALL,
            language="isolate",
            envs={"RECORD": json.dumps(record)},
            timeout=timeout_s,
        )
    except TimeoutException:
        raise PluginError(f"it ran for more than {timeout_s:g} s") from None
    if execution.error:
        raise PluginError(f"{execution.error.name}: {execution.error.value}")
    match execution.results:
        case [result] if isinstance(result.json, dict) and "record" in result.json:
            return result.json["record"]
    raise PluginError("what it returned is not JSON")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("plugins", type=Path, nargs="+", metavar="PLUGIN")
    parser.add_argument("--template", default="isolate")
    parser.add_argument("--timeout", type=float, default=2, metavar="SECONDS", help="for a call")
    options = parser.parse_args()
    try:
        plugins = [(path, path.read_text()) for path in options.plugins]
        records = [json.loads(line) for line in sys.stdin if line.strip()]
    except (OSError, ValueError) as error:
        parser.error(str(error))

    failures = 0
    with Sandbox.create(options.template) as sandbox:
        # Starting workerd and the TypeScript compiler is not held against the first plugin.
        if error_at_start := sandbox.run_code("0 as number", language="isolate").error:
            sys.exit(error_at_start.value)
        for number, given in enumerate(records, 1):
            record = given
            for path, plugin in plugins:
                try:
                    record = transform(sandbox, plugin, record, options.timeout)
                except PluginError as error:
                    print(f"record {number}: {path}: {str(error)!a}", file=sys.stderr)
                    record, failures = None, failures + 1
                if record is None:
                    break
            else:
                print(json.dumps(record), flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
