// The kernel's socket to the agent. src/agent/kernel.h lists the messages.
"use strict";
const fs = require("node:fs");
const net = require("node:net");

const FD = 3;
const DEPTH_MAX = 90; // the server's own limit is a little higher
const nap = new Int32Array(new SharedArrayBuffer(4));

/** Waits for room, as Node's own streams would not: order must hold between all three. */
function writeAll(fd, data) {
  for (let rest = Buffer.from(data); rest.length > 0; ) {
    try {
      rest = rest.subarray(fs.writeSync(fd, rest));
    } catch (error) {
      if (error.code !== "EAGAIN") throw error;
      Atomics.wait(nap, 0, 0, 1);
    }
  }
}

function emit(event) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  writeAll(FD, `${JSON.stringify(event).replace(/[\x80-\uffff]/g, escape)}\n`);
}

function isPlainData(value, depth = 0) {
  if (value === null || typeof value !== "object") return typeof value !== "bigint";
  if (typeof value.toJSON === "function") return true;
  const prototype = Object.getPrototypeOf(value);
  return (
    depth < DEPTH_MAX &&
    (Array.isArray(value) || prototype === Object.prototype || prototype === null) &&
    Object.values(value).every((item) => isPlainData(item, depth + 1))
  );
}

/** An array or an object of plain data is given as JSON too. */
function emitValue(text, value) {
  const json = value && typeof value === "object" && isPlainData(value) ? value : undefined;
  emit({ type: "result", is_main_result: true, text, json });
}

function emitError(error) {
  const text = (read) => {
    try {
      return String(read() ?? "");
    } catch {
      return "(it cannot be printed)";
    }
  };
  const isOurs = (line) => /^\s+at .*(\/kernels\/node\/|node:|new Promise \(<anon)/.test(line);
  const stack = text(() => error?.stack).split("\n");
  emit({
    type: "error",
    name: text(() => error?.name ?? "Error"),
    value: text(() => error?.message ?? error),
    traceback: stack.filter((line) => !isOurs(line)).join("\n"),
  });
}

function parseRequest(body) {
  const strings = body.toString().split("\0");
  const isCopy = strings[0] === "=";
  const pairs = strings.slice(Number(isCopy), -3).map((variable) => variable.split(/=(.*)/s, 2));
  return { code: strings.at(-2), env: Object.fromEntries(pairs), isCopy };
}

/**
 * `run` is given each cell's code, variables and number. What it throws is the cell's error.
 * `reseed` is called once the sandbox has been copied.
 */
function serve(run, reseed) {
  const socket = new net.Socket({ fd: FD, readable: true, writable: false });
  let pieces = [];
  let missing = null;
  let count = 0;

  socket.on("close", () => process.exit());
  socket.on("data", async (piece) => {
    pieces.push(piece);
    if (missing === null) {
      const start = Buffer.concat(pieces);
      const header = start.indexOf("\n");
      if (header < 0) return;
      pieces = [start.subarray(header + 1)];
      missing = Number(start.subarray(0, header).toString()) - pieces[0].length;
    } else {
      missing -= piece.length;
    }
    if (missing > 0) return;
    const request = parseRequest(Buffer.concat(pieces));
    pieces = [];
    missing = null;
    if (request.isCopy) {
      Object.assign(process.env, request.env);
      try {
        reseed();
      } catch {
        process.exit(1); // better to lose its variables than to share its keys
      }
    } else {
      emit({ type: "number_of_executions", execution_count: ++count });
      await run({ ...request, count }).catch(emitError);
    }
    writeAll(FD, "D\n");
  });
  writeAll(FD, "H\n");
}

function failure(name, message) {
  return Object.assign(new Error(message), { name, stack: "" });
}

module.exports = { emitValue, failure, serve, writeAll };
