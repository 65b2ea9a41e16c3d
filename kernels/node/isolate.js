// The kernel for isolates. It starts workerd, where isolate_host.mjs makes one for each call.
//
// workerd cannot stop one isolate, so a runaway takes the process with it, and another is started.
// A call's request is opened ahead of time: its isolate is then ready, and waits for the code.
"use strict";
const { spawn } = require("node:child_process");
const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const fs = require("node:fs");
const http = require("node:http");
const path = require("node:path");
const readline = require("node:readline");
const link = require("./link.js");
const source = require("./source.js");

const LINGER_MAX_MS = 1000;
const LINE_MAX = 32 << 20;
// As in f<T>(x), which is JavaScript too, but means something else there.
const TYPE_ARGUMENTS = /\w<[\w\s,.|[\]<>]+>\(/;

/** npm's `workerd` command may be a script around the program, which would not pass descriptors. */
function findWorkerd() {
  const name = `@cloudflare/workerd-linux-${process.arch === "x64" ? "64" : process.arch}`;
  const candidates = [
    ...source.GLOBAL_FOLDERS.flatMap((folder) => [
      path.join(folder, name, "bin/workerd"),
      path.join(folder, "workerd/node_modules", name, "bin/workerd"),
    ]),
    ...(process.env.PATH ?? "").split(":").map((folder) => path.join(folder, "workerd")),
  ];
  const found = candidates.find((candidate) => fs.existsSync(candidate));
  if (found) return found;
  throw link.failure(
    "LanguageNotInstalled",
    "To run isolate, use the stock template `isolate`, or `npm install --global workerd`.",
  );
}

/** Until the end, or until `onLine` returns true. The rest is dropped. */
function readLines(stream, onLine) {
  return new Promise((resolve, reject) => {
    let pending = "";
    const onText = (text) => {
      try {
        const lines = text.split("\n");
        lines[0] = pending + lines[0];
        pending = lines.pop();
        if (pending.length > LINE_MAX) throw new RangeError("a result is larger than 32M");
        if (!lines.some(onLine)) return;
        resolve();
      } catch (error) {
        reject(error);
      }
      stream.off("data", onText);
    };
    stream.setEncoding("utf8").on("data", onText).on("end", resolve).on("error", reject);
  });
}

class Workerd {
  constructor() {
    const program = findWorkerd();
    this.folder = fs.mkdtempSync("/tmp/hutch-isolates-");
    this.socketPath = path.join(this.folder, "socket");
    this.agent = new http.Agent({ keepAlive: true });
    this.unfinished = new Map();
    const config = path.join(__dirname, "isolate.capnp");
    const socket = `--socket-addr=main=unix:${this.socketPath}`;
    this.process = spawn(program, ["serve", "--experimental", "--control-fd=3", socket, config], {
      stdio: ["ignore", "pipe", "pipe", "pipe"],
    });
    this.log = "";
    this.process.stderr.on("data", (text) => (this.log = (this.log + text).slice(-2000)));
    readline.createInterface(this.process.stdout).on("line", (id) => this.unfinished.get(id)?.());
    this.ended = new Promise((resolve) => {
      this.process.on("error", (error) => resolve(error.message));
      this.process.on("close", (status, signal) => resolve(`${signal ?? status} ${this.log}`));
    }).then((cause) => {
      this.stop();
      fs.rmSync(this.folder, { recursive: true, force: true });
      throw link.failure("IsolateDied", `workerd has ended: ${cause.trim()}`);
    });
    this.ended.catch(() => {});
    this.quiet = once(this.process.stdio[3], "data").then(() => this.prepare());
  }

  stop() {
    this.stopped = true;
    this.process.kill("SIGKILL");
  }

  prepare() {
    const id = randomUUID();
    const { socketPath, agent } = this;
    const request = http.request({ socketPath, agent, method: "POST", path: `/${id}` });
    const response = once(request, "response");
    response.catch(() => {});
    request.on("error", () => {}); // the response fails too
    request.flushHeaders();
    const finished = new Promise((resolve) => this.unfinished.set(id, resolve));
    this.next = { request, response, finished: finished.then(() => this.unfinished.delete(id)) };
  }

  /** Until the last call's isolate has nothing left to do. */
  async awaitQuiet() {
    await Promise.race([this.quiet, this.ended]);
  }

  async call(message, onLine) {
    const { request, response, finished } = this.next;
    this.log = ""; // it may quote an earlier call
    request.end(JSON.stringify(message));
    try {
      const [answer] = await response;
      await readLines(answer, onLine);
    } catch (error) {
      if (error.code) await Promise.race([this.ended, finished]);
      throw error;
    } finally {
      // Work that outlasts its call would run beside the next.
      const deadline = setTimeout(() => this.stop(), LINGER_MAX_MS);
      this.quiet = finished.then(() => {
        clearTimeout(deadline);
        this.prepare();
      });
    }
  }
}

function parseEither(code) {
  const parse = (text) => [text, source.parse(text, { allowReturnOutsideFunction: true })];
  let asJavaScript, complaint;
  try {
    asJavaScript = parse(code);
    if (!TYPE_ARGUMENTS.test(code)) return asJavaScript;
  } catch (error) {
    complaint = error;
  }
  try {
    return parse(source.stripTypes(code));
  } catch (error) {
    if (asJavaScript) return asJavaScript;
    if (error.name !== "LanguageNotInstalled") throw error;
    throw link.failure("SyntaxError", `${complaint.message}. ${error.message}`);
  }
}

/** The body of a function that returns the value of the last expression. */
function toFunctionBody(given) {
  const [code, { body }] = parseEither(given);
  if (body.some((statement) => statement.type === "ImportDeclaration")) {
    throw link.failure("SyntaxError", "an isolate has no modules to import; bundle them first");
  }
  const edits = body.flatMap(source.exportEdits);
  const last = body.findLast((statement) => statement.type !== "ExportNamedDeclaration");
  if (last?.type === "ExpressionStatement") edits.push([last.start, last.start, ";return "]);
  return source.applyEdits(code, edits);
}

let workerd;
let isCalling = false;

async function quietWorkerd() {
  // One that has been used may end while we wait for it.
  if (workerd) await workerd.awaitQuiet().catch(() => {});
  if (!workerd || workerd.stopped) await (workerd = new Workerd()).awaitQuiet();
  return workerd;
}

async function run({ code, env }) {
  const body = toFunctionBody(code);
  const ready = await quietWorkerd();
  let outcome;
  isCalling = true;
  try {
    // These lines are the isolate's own word, so none is passed on as it is.
    await ready.call({ body, env }, (line) => {
      const message = JSON.parse(line);
      if (message.fd) link.writeAll(message.fd === 2 ? 2 : 1, String(message.text));
      else outcome = message;
      return outcome !== undefined;
    });
  } finally {
    isCalling = false;
  }
  if (!outcome) throw link.failure("Error", "the call awaits something that can never happen");
  if (outcome.error) throw outcome.error;
  if (outcome.text !== undefined) link.emitValue(String(outcome.text), outcome.json);
}

process.on("SIGINT", () => isCalling && workerd.stop());
link.serve(run, () => workerd?.stop());
