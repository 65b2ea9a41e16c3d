// The official JavaScript SDKs, against the server that `hutch serve -- node --test` starts.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { env } from "node:process";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox } from "@e2b/code-interpreter";
import * as e2b from "e2b";

// Without these the SDKs would turn to E2B's own service.
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"]) {
  assert.match(env[name] ?? "", /^http:\/\/127\.0\.0\.1:/, "run this under `hutch serve --`");
}

async function create(t, options) {
  const sandbox = await Sandbox.create(options);
  t.after(() => sandbox.kill());
  return sandbox;
}

test("a sandbox runs until it is killed", async () => {
  const sandbox = await e2b.Sandbox.create();
  assert.equal(await sandbox.isRunning(), true);
  assert.equal(await e2b.Sandbox.kill(sandbox.sandboxId), true);
  assert.equal(await sandbox.isRunning(), false);
  assert.equal(await e2b.Sandbox.kill(sandbox.sandboxId), false);
  await assert.rejects(sandbox.commands.run("true"), /not found|not running/);
  await assert.rejects(e2b.Sandbox.connect(sandbox.sandboxId), e2b.SandboxNotFoundError);
});

test("a sandbox ends at its timeout", { timeout: 30_000 }, async (t) => {
  const sandbox = await create(t);
  assert.equal(await sandbox.isRunning(), true);
  await sandbox.setTimeout(1000);
  while (await sandbox.isRunning()) await sleep(50);
});

test("connect and info find the same sandbox", async (t) => {
  const sandbox = await create(t, { metadata: { "a b": "c&d" }, timeoutMs: 600_000 });
  await sandbox.files.write("note", "kept");
  const again = await Sandbox.connect(sandbox.sandboxId);
  assert.equal(await again.files.read("note"), "kept");
  const info = await again.getInfo();
  assert.deepEqual(info.metadata, { "a b": "c&d" });
  assert.equal(info.endAt - info.startedAt, 600_000);
});

test("a list is paged from the newest", async (t) => {
  const ids = [];
  while (ids.length < 3) ids.unshift((await create(t)).sandboxId);
  const pages = [];
  for (const paginator = Sandbox.list({ limit: 2 }); paginator.hasNext; ) {
    pages.push((await paginator.nextItems()).map((info) => info.sandboxId));
  }
  assert.deepEqual(pages, [ids.slice(0, 2), ids.slice(2)]);
});

test("a command has its streams, status, variables, folder and user", async (t) => {
  const { commands } = await create(t, { envs: { A: "sandbox" } });
  const options = { envs: { B: "command" }, cwd: "/tmp", user: "root" };
  const result = await commands.run("echo $A $B $PWD $HOME; echo é >&2", options);
  assert.deepEqual(
    [result.stdout, result.stderr, result.exitCode],
    ["sandbox command /tmp /root\n", "é\n", 0],
  );
  await assert.rejects(commands.run("exit 3"), { name: "CommandExitError", exitCode: 3 });
  await assert.rejects(commands.run("sleep 30", { timeoutMs: 300 }), { name: "TimeoutError" });
});

test("a background command is listed until it is killed", async (t) => {
  const { commands } = await create(t);
  const command = await commands.run("sleep 60", { background: true });
  const [listed] = await commands.list();
  assert.equal(listed.pid, command.pid);
  assert.equal(await command.kill(), true);
  await assert.rejects(command.wait(), { exitCode: -1 });
  assert.deepEqual(await commands.list(), []);
  assert.equal(await commands.kill(command.pid), false);
});

test("bytes arrive and return unchanged", async (t) => {
  const { files } = await create(t);
  for (const size of [0, 20_000, 20_000_000]) {
    const data = randomBytes(size);
    await files.write("blob", new Blob([data]));
    assert.ok(data.equals(Buffer.from(await files.read("blob", { format: "bytes" }))));
    await files.write("streamed", new Blob([data]).stream());
    assert.ok(data.equals(await buffer(await files.read("streamed", { format: "stream" }))));
  }
  await assert.rejects(files.read("absent"), { name: "FileNotFoundError" });
});

test("several files with odd names go in one call", async (t) => {
  const { files } = await create(t);
  const names = ["with space", "dir/naïve-🙂", 'a"quote', "a;b=c&d+e", "100%", "back\\slash"];
  const written = await files.write(names.map((path) => ({ path, data: path })));
  assert.deepEqual(
    written.map((info) => info.path),
    names.map((name) => `/home/user/${name}`),
  );
  for (const name of names) assert.equal(await files.read(name), name);
});

test("cells keep their state, and have output, errors and a value", async (t) => {
  const sandbox = await create(t);
  const first = await sandbox.runCode("import os, sys\nprint('é')\nprint(2, file=sys.stderr)");
  assert.deepEqual(first.logs, { stdout: ["é\n"], stderr: ["2\n"] });
  const { error } = await sandbox.runCode("x = 20\n1 / 0");
  assert.deepEqual([error.name, error.value], ["ZeroDivisionError", "division by zero"]);
  const last = await sandbox.runCode("x + int(os.environ['N'])", { envs: { N: "22" } });
  assert.equal(last.text, "42");
});

test("a timeout interrupts a cell, and a dead kernel is replaced", async (t) => {
  const sandbox = await create(t);
  await sandbox.runCode("x = 1");
  await assert.rejects(sandbox.runCode("while True: pass", { timeoutMs: 500 }), /timed out/);
  assert.equal((await sandbox.runCode("x")).text, "1");
  assert.equal((await sandbox.runCode("import os; os._exit(1)")).error.name, "KernelDied");
  assert.equal((await sandbox.runCode("x")).error.name, "NameError");
});

test("network rules can name a stored secret, and be replaced", async (t) => {
  await e2b.Secret.create("token", "made-up-value");
  const headers = { Authorization: `Bearer ${e2b.Secret.fill("token")}` };
  const network = { denyOut: ["0.0.0.0/0"], allowOut: ["a.test"] };
  const rules = { "a.test": [{ transform: { headers } }] };
  const sandbox = await create(t, { network: { ...network, rules } });
  assert.deepEqual((await sandbox.getInfo()).network.allowOut, ["a.test"]);
  await sandbox.updateNetwork({ ...network, allowOut: ["b.test"] });
  assert.deepEqual((await sandbox.getInfo()).network.allowOut, ["b.test"]);
  assert.equal(await e2b.Secret.destroy("token"), true);
});

test("what cannot be done is refused in words", async (t) => {
  const sandbox = await create(t);
  const refusals = [
    [() => Sandbox.create("no-such"), /template 'no-such' not found/],
    [() => Sandbox.create({ apiKey: "e2b_0" }), /API key is missing, wrong or revoked/],
    [() => sandbox.runCode("1", { language: "cobol" }), /cobol/],
  ];
  for (const [call, cause] of refusals) await assert.rejects(call, cause);
  assert.equal((await sandbox.commands.run("echo alive")).stdout, "alive\n");
});
