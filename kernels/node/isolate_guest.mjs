// Runs in each isolate: takes one call's code, and answers with lines of JSON.
const STREAMS = { log: 1, info: 1, debug: 1, dir: 1, table: 1, warn: 2, error: 2, trace: 2 };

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
    for (const [method, fd] of Object.entries(STREAMS)) {
      console[method] = (...values) => void send({ fd, text: `${values.map(show).join(" ")}\n` });
    }
    outcomeOf(await request.json())
      .then(send)
      .finally(() => writer.close());
    return new Response(readable);
  },
};
