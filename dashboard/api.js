// The server's API. The login stays in this tab's storage, which no other origin can read.

const ANSWER_MAX = 8 << 20;

export const isLoggedIn = () => sessionStorage.getItem("login") !== null;

export function logOut() {
  sessionStorage.removeItem("login");
  dispatchEvent(new Event("login"));
}

async function send(path, options) {
  const response = await fetch(path, { cache: "no-store", ...options }).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({}));
  const error = new Error(message ?? `The server answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

export async function logIn(key) {
  const response = await send("/hutch/v1/login", { method: "POST", headers: { "X-API-Key": key } });
  sessionStorage.setItem("login", (await response.json()).token);
  dispatchEvent(new Event("login"));
}

export async function ask(method, path, { body, signal } = {}) {
  const headers = {
    Authorization: `Bearer ${sessionStorage.getItem("login")}`,
    "Content-Type": "application/json",
  };
  try {
    const response = await send(path, { method, headers, signal, body: JSON.stringify(body) });
    return response.status === 204 ? null : await response.json();
  } catch (error) {
    if (error.status === 401) logOut();
    throw error;
  }
}

async function* piecesOf(response) {
  const reader = response.body.getReader();
  try {
    for (let read; !(read = await reader.read()).done; ) yield read.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

function joined(first, second) {
  const both = new Uint8Array(first.length + second.length);
  both.set(first);
  both.set(second, first.length);
  return both;
}

/** A guest decides how much it sends, so reading stops once there is more than `most`. */
async function gather(pieces, most) {
  const all = [];
  let length = 0;
  for await (const piece of pieces) {
    all.push(piece);
    if ((length += piece.length) > most) break;
  }
  return { text: await new Blob(all).slice(0, most).text(), isCut: length > most };
}

export const fromBase64 = (text) => Uint8Array.from(atob(text), (byte) => byte.charCodeAt(0));
export const toBase64 = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(""));

/** Calls into one sandbox, with its token. */
export class Guest {
  constructor(details, signal) {
    this.signal = signal;
    this.headers = { "E2b-Sandbox-Id": details.sandboxID, "X-Access-Token": details.envdAccessToken };
  }

  post(path, type, body, options) {
    const headers = { ...this.headers, "Content-Type": type };
    return send(path, { method: "POST", headers, body, signal: this.signal, ...options });
  }

  async call(path, message, options) {
    const response = await this.post(path, "application/json", JSON.stringify(message), options);
    const { text, isCut } = await gather(piecesOf(response), ANSWER_MAX);
    if (isCut) throw new Error("The answer is too long to show.");
    return JSON.parse(text);
  }

  async read(path, most) {
    const options = { headers: this.headers, signal: this.signal };
    return gather(piecesOf(await send(`/files?${new URLSearchParams({ path })}`, options)), most);
  }

  /** The events of a command, from Connect's frames: a byte of flags, a length, and JSON. */
  async *start(request) {
    const text = new TextEncoder().encode(JSON.stringify(request));
    const frame = joined(new Uint8Array(5), text);
    new DataView(frame.buffer).setUint32(1, text.length);
    const response = await this.post("/process.Process/Start", "application/connect+json", frame);
    let pending = new Uint8Array();
    for await (const piece of piecesOf(response)) {
      pending = joined(pending, piece);
      while (pending.length >= 5) {
        const end = 5 + new DataView(pending.buffer, pending.byteOffset).getUint32(1);
        if (pending.length < end) break;
        const message = JSON.parse(new TextDecoder().decode(pending.subarray(5, end)));
        pending = pending.subarray(end);
        if (message.error) throw new Error(message.error.message);
        if (message.event) yield message.event;
      }
    }
  }

  /** What a script prints. */
  async run(script) {
    const events = this.start({ process: { cmd: "/bin/sh", args: ["-c", script] }, stdin: false });
    async function* output() {
      for await (const { data } of events) if (data?.stdout) yield fromBase64(data.stdout);
    }
    return (await gather(output(), ANSWER_MAX)).text;
  }
}
