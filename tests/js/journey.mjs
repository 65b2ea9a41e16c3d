// What an application does, through the SDKs named: journey.mjs SDK INTERPRETER_SDK.
// It runs under `hutch serve --`. Each leg is taken if the SDK has the call, and is then named.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { argv, env, exit, stdout } from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

// Without these the SDKs would turn to E2B's own service.
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"]) {
  assert.match(env[name] ?? "", /^http:\/\/127\.0\.0\.1:/, "run this under `hutch serve --`");
}

const { Sandbox, Secret, Volume } = await import(argv[2]);
const interpreter = await import(argv[3]);
const output = async (sandbox, command) => (await sandbox.commands.run(command)).stdout.trim();

async function commands(sandbox) {
  assert.equal(await output(sandbox, "echo $WORD é"), "word é");
  const reader = await sandbox.commands.run("head -n1", { background: true, stdin: true });
  const again = await sandbox.commands.connect(reader.pid);
  await sandbox.commands.sendStdin(reader.pid, "line\n");
  for (const handle of [reader, again]) assert.equal((await handle.wait()).stdout, "line\n");
}

async function terminals({ pty, commands }) {
  const seen = [];
  const { pid } = await pty.create({ cols: 80, rows: 24, onData: (d) => seen.push(d) });
  // At its prompt, bash reads the size and writes it back, which may undo a resize.
  await pty.sendInput(pid, Buffer.from(">busy; read; stty size; exit 0\n"));
  await commands.run("until rm busy; do sleep 0.02; done");
  await pty.resize(pid, { cols: 132, rows: 43 });
  await pty.sendInput(pid, Buffer.from("\n"));
  while (!Buffer.concat(seen).includes("43 132")) await sleep(20);
}

async function files(sandbox) {
  const { files } = sandbox;
  const data = randomBytes(100_000);
  const names = [];
  assert.equal(await files.makeDir("folder"), true);
  const watch = await files.watchDir("folder", (event) => names.push(event.name));
  await files.write("folder/a", new Blob([data]));
  await files.rename("folder/a", "folder/b");
  assert.ok(data.equals(await files.read("folder/b", { format: "bytes" })));
  const [entry] = await files.list("folder");
  assert.deepEqual([entry.name, entry.size], ["b", data.length]);
  while (!names.includes("b")) await sleep(20);
  await watch.stop();
  const response = await globalThis.fetch(await sandbox.downloadUrl("folder/b"));
  assert.ok(data.equals(Buffer.from(await response.arrayBuffer())));
  await files.remove("folder");
  assert.equal(await files.exists("folder"), false);
}

async function pauses(sandbox) {
  const sleeper = await sandbox.commands.run("sleep 60", { background: true });
  await sleeper.disconnect();
  await sandbox.betaPause();
  const query = { metadata: { "a b": "c&d" }, state: ["paused"] };
  const [listed] = await Sandbox.list({ query }).nextItems();
  assert.equal(listed.sandboxId, sandbox.sandboxId);
  const again = await Sandbox.connect(sandbox.sandboxId);
  assert.equal(await again.commands.kill(sleeper.pid), true);
  await again.setTimeout(600_000);
  assert.equal((await again.getInfo()).state, "running");
}

async function snapshots(sandbox) {
  await sandbox.files.write("note", "kept");
  const { snapshotId } = await sandbox.createSnapshot();
  const copy = await Sandbox.create(snapshotId);
  assert.equal(await output(copy, "cat note"), "kept");
  await copy.kill();
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
}

async function volumes() {
  const volume = await Volume.create("data");
  await volume.writeFile("/in", "from outside");
  const mounting = await Sandbox.create({ volumeMounts: { "/data": "data" } });
  assert.equal(await output(mounting, "cat /data/in; echo -n inside > /data/out"), "from outside");
  await mounting.kill();
  assert.equal(await volume.readFile("/out"), "inside");
  assert.equal(await Volume.destroy(volume.volumeId), true);
}

async function secrets() {
  await Secret.create("token", "made-up");
  await Secret.update("token", "made-up-too");
  assert.equal((await Secret.getInfo("token")).version, 2);
  assert.equal(await Secret.destroy("token"), true);
  assert.equal(await Secret.exists("token"), false);
}

async function cells() {
  const sandbox = await interpreter.Sandbox.create();
  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  await sandbox.runCode("import os", { context });
  assert.equal((await sandbox.runCode("os.getcwd()", { context })).text, "/tmp");
  assert.equal((await sandbox.runCode("os")).error.name, "NameError");
  await sandbox.kill();
}

const sandbox = await Sandbox.create({ envs: { WORD: "word" }, metadata: { "a b": "c&d" } });
const known = [Sandbox.prototype.createSnapshot && snapshots, Volume && volumes, Secret && secrets];
for (const leg of [commands, terminals, files, pauses, ...known.filter(Boolean), cells]) {
  await leg(sandbox);
  stdout.write(`${leg.name}\n`);
}
await sandbox.kill();
assert.equal(await sandbox.isRunning(), false);
exit(); // An SDK's own timer can keep Node running for a minute.
