// The official JavaScript SDK's templates, against the server and the registry that pytest starts.
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { env } from "node:process";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { BuildError, Sandbox, Template } from "e2b";

// Without these the SDK would turn to E2B's own service.
for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL"]) {
  assert.match(env[name] ?? "", /^http:\/\/127\.0\.0\.1:/, "run this through pytest");
}

test("a template is built from a private image, and tagged", async (t) => {
  const fileContextPath = mkdtempSync(join(tmpdir(), "context-"));
  t.after(() => rmSync(fileContextPath, { recursive: true }));
  mkdirSync(join(fileContextPath, "src"));
  writeFileSync(join(fileContextPath, "src/greeting"), "hello");
  const template = Template({ fileContextPath })
    .fromImage(env.IMAGE, { username: "me", password: env.PASSWORD })
    .setWorkdir("/app")
    .copy("src/*", ".", { forceUpload: true })
    .runCmd("cat greeting | tee copy");
  const log = [];
  const info = await Template.build(template, "js:v1", { onBuildLogs: (entry) => log.push(entry.message) });
  assert.ok(log.includes("hello"));

  assert.equal((await Template.assignTags("js:v1", "default")).buildId, info.buildId);
  await Template.removeTags("js", "v1");
  assert.deepEqual((await Template.getTags("js")).map(({ tag }) => tag), ["default"]);
  const sandbox = await Sandbox.create("js");
  t.after(() => sandbox.kill());
  assert.equal((await sandbox.commands.run("whoami; cat copy")).stdout, "user\nhello");
});

test("a build fails, in the foreground and in the background", async () => {
  const template = Template().fromBaseImage().runCmd("exit 9");
  await assert.rejects(Template.build(template, "failing"), BuildError);
  const info = await Template.buildInBackground(template, "failing");
  let state;
  while ((state = await Template.getBuildStatus(info)).status === "building") await sleep(20);
  assert.equal(state.reason.step, "1");
  assert.equal(await Template.exists("failing"), false);
});
