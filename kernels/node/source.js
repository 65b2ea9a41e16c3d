// Reads and rewrites a cell's source, with the parser that Node has for its own REPL.
"use strict";
const Module = require("node:module");
const path = require("node:path");
const acorn = require("internal/deps/acorn/acorn/dist/acorn");
const { failure } = require("./link.js");

/** Where npm and the distributions install for everyone. */
const GLOBAL_FOLDERS = [
  ...[process.env.NPM_CONFIG_PREFIX, path.join(process.execPath, "../.."), "/usr/local", "/usr"]
    .filter(Boolean)
    .map((prefix) => path.join(prefix, "lib/node_modules")),
  "/usr/share/nodejs",
];

/** A module that finds packages as one in the current folder would, and then the global ones. */
function moduleHere() {
  const here = new Module(path.resolve("[cell]"));
  here.filename = here.id;
  here.paths = [...Module._nodeModulePaths(process.cwd()), ...GLOBAL_FOLDERS];
  const exported = "{ require, load: (name, options) => import(name, options) }";
  here._compile(`module.exports = ${exported}`, here.filename);
  return here.exports;
}

function parse(code, options) {
  return acorn.parse(code, {
    ecmaVersion: "latest",
    allowAwaitOutsideFunction: true,
    allowImportExportEverywhere: true,
    ...options,
  });
}

/** Each edit is [start, end, text]. Lines keep their numbers. */
function applyEdits(code, edits) {
  let edited = "";
  let copied = 0;
  for (const [start, end, text] of edits.sort((a, b) => a[0] - b[0] || a[1] - b[1])) {
    edited += code.slice(copied, start) + text + code.slice(start, end).replace(/[^\n]/g, "");
    copied = end;
  }
  return edited + code.slice(copied);
}

/** Nothing can import a cell, so an export is a plain declaration. */
function exportEdits(statement) {
  if (!/^Export.*Declaration$/.test(statement.type)) return [];
  const { declaration } = statement;
  const isAnonymous = declaration?.id === null;
  if (!isAnonymous) return [[statement.start, declaration?.start ?? statement.end, ""]];
  return [[statement.start, declaration.start, "0, "]];
}

function stripByNode(code) {
  // It warns that it is experimental, which is not the cell's doing.
  const { emitWarning } = process;
  process.emitWarning = () => {};
  try {
    try {
      return Module.stripTypeScriptTypes(code, { mode: "transform" });
    } catch (error) {
      if (error.code !== "ERR_INVALID_ARG_VALUE") throw error;
      return Module.stripTypeScriptTypes(code);
    }
  } finally {
    process.emitWarning = emitWarning;
  }
}

function findCompiler() {
  let compiler;
  try {
    compiler = moduleHere().require("typescript");
  } catch (error) {
    if (error.code !== "MODULE_NOT_FOUND") throw error;
  }
  return compiler?.transpileModule && compiler;
}

function stripByCompiler(ts, code) {
  // Without this it drops an import that only a later cell uses.
  const keepImports = parseInt(ts.version) >= 5 ? "verbatimModuleSyntax" : "preserveValueImports";
  const { outputText, diagnostics } = ts.transpileModule(code, {
    compilerOptions: { target: "es2022", module: "esnext", [keepImports]: true },
    reportDiagnostics: true,
  });
  const problem = diagnostics.find((diagnostic) => diagnostic.file);
  if (!problem) return outputText.replace(/^"use strict";\n/, "");
  const { line, character } = problem.file.getLineAndCharacterOfPosition(problem.start);
  const message = ts.flattenDiagnosticMessageText(problem.messageText, "\n");
  throw failure("SyntaxError", `${message} (${line + 1}:${character})`);
}

let compiler;

/** Types are removed, not checked. */
function stripTypes(code) {
  if (Module.stripTypeScriptTypes) return stripByNode(code);
  if ((compiler ||= findCompiler())) return stripByCompiler(compiler, code);
  throw failure(
    "LanguageNotInstalled",
    "To run typescript, install Node.js 22.13 or later, Debian's node-typescript, " +
      "or `npm install --global typescript@5`.",
  );
}

module.exports = { GLOBAL_FOLDERS, applyEdits, exportEdits, moduleHere, parse, stripTypes };
