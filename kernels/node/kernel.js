// The kernel for JavaScript and, with the argument "typescript", for that.
//
// Cells are evaluated as a browser's console does it, by V8's inspector. That gives top-level
// await, and lets a later cell declare a name again.
"use strict";
const inspector = require("node:inspector");
const util = require("node:util");
const link = require("./link.js");
const source = require("./source.js");
const { runningCell, setRunningCell, watchInterrupts } = require("./interrupts.js");

const isTypeScript = process.argv[2] === "typescript";
const session = new inspector.Session();
const post = util.promisify(session.post.bind(session));
const boxes = [];
let interruptCell = () => {};

async function importModule(name, options) {
  const here = source.moduleHere();
  try {
    return await here.load(name, options);
  } catch (error) {
    if (error.code !== "ERR_MODULE_NOT_FOUND") throw error;
    // `import` itself never looks among the global packages.
    let found;
    try {
      found = here.require.resolve(name);
    } catch {
      throw error;
    }
    return here.load(found, options);
  }
}

function importAsConstants({ source: from, specifiers, attributes = [] }) {
  const nameOf = (node) => JSON.stringify(node.name ?? node.value);
  const options = attributes.map(({ key, value }) => `${nameOf(key)}: ${value.raw}`);
  const loaded = `await __import(${from.raw}, { with: { ${options} } })`;
  const bindings = specifiers.map(({ type, local, imported }) =>
    type === "ImportNamespaceSpecifier"
      ? `${local.name} = ${loaded}`
      : `{ ${imported ? nameOf(imported) : "default"}: ${local.name} } = ${loaded}`,
  );
  return `const ${bindings.join(", ") || `{} = ${loaded}`};`;
}

/** Stands around each top-level `await`, so that a cell that was interrupted goes no further. */
async function unlessInterrupted(count, awaited) {
  try {
    return await awaited;
  } finally {
    if (count !== runningCell()) await new Promise(() => {});
  }
}

function findEdits(node, count, isTopLevel, edits) {
  if (node.type === "ImportDeclaration") {
    edits.push([node.start, node.end, importAsConstants(node)]);
    return;
  }
  // Code that the inspector evaluates can import nothing by itself.
  if (node.type === "ImportExpression") edits.push([node.start, node.start, "__"]);
  if (node.type === "AwaitExpression" && isTopLevel) {
    edits.push([node.start, node.start + "await".length, `await __await(${count},`]);
    edits.push([node.end, node.end, ")"]);
  }
  edits.push(...source.exportEdits(node));
  for (const child of Object.values(node)) {
    if (child && typeof child === "object") {
      findEdits(child, count, isTopLevel && !/Function/.test(node.type), edits);
    }
  }
}

function rewrite(code, count) {
  if (!/\b(import|export|await)\b/.test(code)) return code;
  const edits = [];
  findEdits(source.parse(code), count, true, edits);
  return source.applyEdits(code, edits);
}

/** From the inspector's description of a value, to that value in a box. */
async function unwrap({ objectId, value, unserializableValue }) {
  const box = [];
  const { result } = await post("Runtime.evaluate", { expression: "__boxes", objectGroup: "cell" });
  boxes.push(box);
  await post("Runtime.callFunctionOn", {
    objectId: result.objectId,
    functionDeclaration: "function (value) { this.shift().push(value) }",
    arguments: [{ objectId, value, unserializableValue }],
  });
  await post("Runtime.releaseObjectGroup", { objectGroup: "cell" });
  return box;
}

async function evaluate(code, count) {
  const script = rewrite(isTypeScript ? source.stripTypes(code) : code, count);
  const { result, exceptionDetails } = await post("Runtime.evaluate", {
    expression: `${script}\n//# sourceURL=cell-${count}`,
    replMode: true,
    awaitPromise: true,
    objectGroup: "cell",
  });
  const [value] = await unwrap(exceptionDetails?.exception ?? result);
  if (exceptionDetails) throw value;
  return value;
}

function setVariables(variables) {
  for (const [name, value] of Object.entries(variables)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
}

async function run({ code, env, count }) {
  const before = Object.fromEntries(Object.keys(env).map((name) => [name, process.env[name]]));
  setVariables(env);
  setRunningCell(count);
  globalThis.require = source.moduleHere().require;
  try {
    const value = await new Promise((resolve, reject) => {
      interruptCell = () => reject(link.failure("Interrupted", "the cell was interrupted"));
      evaluate(code, count).then(resolve, reject);
    });
    if (value !== undefined) {
      link.emitValue(typeof value === "string" ? value : util.inspect(value), value);
    }
  } finally {
    setRunningCell(0);
    setVariables(before);
  }
}

/** A stream's own queue could outlast the cell, and an interrupt in mid-write would jam it. */
function writeDirectly(stream) {
  stream._handle?.setBlocking(true); // for the sake of subprocesses
  stream.write = (data, ...rest) => {
    const [encoding, done] = typeof rest[0] === "function" ? [undefined, rest[0]] : rest;
    link.writeAll(stream.fd, typeof data === "string" ? Buffer.from(data, encoding) : data);
    if (done) process.nextTick(done, null);
    return true;
  };
}

Object.defineProperties(globalThis, {
  __await: { value: unlessInterrupted },
  __boxes: { value: boxes },
  __import: { value: importModule },
});
globalThis.module = { exports: (globalThis.exports = {}) };
process.argv.length = 1;
process.execArgv.length = 0;
writeDirectly(process.stdout);
writeDirectly(process.stderr);
// What a cell has left running must not take the others' variables with it.
process.on("uncaughtException", (error) => console.error("Uncaught", error));
session.connect();
// Loaded late, since few kernels are ever copied.
const reseed = () => require("./random.js").reseed();
watchInterrupts(() => interruptCell()).then(() => link.serve(run, reseed));
