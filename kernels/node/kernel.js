// The kernel for JavaScript and, with the argument "typescript", for that.
//
// Cells are evaluated as a browser's console does it, by V8's inspector. That gives top-level
// await, and lets a later cell declare a name again.
"use strict";
const inspector = require("node:inspector");
const util = require("node:util");
const link = require("./link.js");
const source = require("./source.js");
const { watchInterrupts } = require("./interrupts.js");

const isTypeScript = process.argv[2] === "typescript";
const session = new inspector.Session();
const post = util.promisify(session.post.bind(session));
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

/** Code that the inspector evaluates can import nothing by itself. */
function rewriteModuleSyntax(code) {
  if (!/\b(import|export)\b/.test(code)) return code;
  const edits = [];
  const visit = (node) => {
    if (node.type === "ImportExpression") edits.push([node.start, node.start, "__"]);
    for (const child of Object.values(node)) if (child && typeof child === "object") visit(child);
  };
  for (const statement of source.parse(code).body) {
    if (statement.type === "ImportDeclaration") {
      edits.push([statement.start, statement.end, importAsConstants(statement)]);
    } else {
      edits.push(...source.exportEdits(statement));
      visit(statement);
    }
  }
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
  const script = rewriteModuleSyntax(isTypeScript ? source.stripTypes(code) : code);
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
    setVariables(before);
  }
}

const boxes = [];
Object.defineProperties(globalThis, {
  __boxes: { value: boxes },
  __import: { value: importModule },
});
globalThis.module = { exports: (globalThis.exports = {}) };
process.argv.length = 1;
process.execArgv.length = 0;
// Otherwise what does not fit in a pipe would be written after its cell had ended.
for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking(true);
// What a cell has left running must not take the others' variables with it.
process.on("uncaughtException", (error) => console.error("Uncaught", error));
session.connect();
watchInterrupts(() => interruptCell()).then(() => link.serve(run));
