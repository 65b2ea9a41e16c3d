// Runs in each isolate: takes one call's code, and answers with lines of JSON.
const TO_STDOUT = ["log", "info", "debug", "dir", "table", "group", "groupCollapsed"];
const TO_STDERR = ["warn", "error", "trace"];

/** workerd never finishes a compilation in the background. */
function compileWebAssemblyAtOnce() {
  const { Module, Instance } = WebAssembly;
  const bytesOf = async (response) => (await response).arrayBuffer();
  const compile = async (bytes) => new Module(bytes);
  const instantiate = async (source, imports) => {
    if (source instanceof Module) return new Instance(source, imports);
    const module = new Module(source);
    return { module, instance: new Instance(module, imports) };
  };
  Object.assign(WebAssembly, {
    compile,
    instantiate,
    compileStreaming: async (response) => compile(await bytesOf(response)),
    instantiateStreaming: async (source, imports) => instantiate(await bytesOf(source), imports),
  });
}

function toJson(value) {
  const widen = (key, item) => {
    if (typeof item === "bigint") return String(item);
    const isCollection = item instanceof Map || item instanceof Set || ArrayBuffer.isView(item);
    return isCollection ? [...item] : item;
  };
  try {
    return value && typeof value === "object" ? JSON.stringify(value, widen) : undefined;
  } catch {
    return undefined;
  }
}

function show(value) {
  return (value instanceof Error ? value.stack : toJson(value)) ?? String(value);
}

function captureOutput(write) {
  const printTo = (fd) => (...values) => void write(fd, `${values.map(show).join(" ")}\n`);
  const complain = printTo(2);
  for (const method of TO_STDOUT) console[method] = printTo(1);
  for (const method of TO_STDERR) console[method] = complain;
  console.assert = (holds, ...values) => void (holds || complain("Assertion failed:", ...values));
  addEventListener("error", ({ error }) => complain("Uncaught", error));
  addEventListener("unhandledrejection", ({ reason }) => complain("Uncaught", reason));
  // workerd tells nobody what a timer throws, so that becomes a rejection.
  for (const [name, start] of Object.entries({ setTimeout, setInterval })) {
    globalThis[name] = (work, ...rest) => start(async (...given) => work(...given), ...rest);
  }
}

async function outcomeOf({ body, env }) {
  Object.assign(globalThis, { env, process: { env } });
  try {
    const value = await (0, eval)(`(async () => {${body}\n})\n//# sourceURL=call`)();
    if (value === undefined) return {};
    return { text: show(value), json: JSON.parse(toJson(value) ?? "null") };
  } catch (error) {
    const stack = String(error?.stack ?? "").replace(/\n\s+at .*guest\.js.*/g, "");
    return { error: { name: error?.name, message: error?.message ?? show(error), stack } };
  }
}

export default {
  async fetch(request) {
    const { readable, writable } = new IdentityTransformStream();
    const writer = writable.getWriter();
    const encoder = new TextEncoder();
    const send = (message) => writer.write(encoder.encode(`${JSON.stringify(message)}\n`));

    compileWebAssemblyAtOnce();
    captureOutput((fd, text) => send({ fd, text }).catch(() => {}));
    // The code has not come yet, so what is slow the first time costs the call nothing now.
    const response = new Response(readable);
    encoder.encode(JSON.stringify(await outcomeOf({ body: "return [1]", env: {} })));
    outcomeOf(await request.json())
      .then(send)
      .finally(() => writer.close());
    return response;
  },
};
