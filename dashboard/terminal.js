// A shell in the sandbox, which lasts for as long as its tab is open.
import { fromBase64, toBase64 } from "./api.js";
import { button, h, note } from "./dom.js";

const RPC = "/process.Process/";

async function makeTerminal(screen, signal) {
  const [{ Terminal }, { FitAddon }] = await Promise.all([import("./xterm.js"), import("./xterm-fit.js")]).catch(() => {
    throw new Error("This hutch was built without xterm.js. `hutch exec` gives a terminal too.");
  });
  if (!document.getElementById("xterm-style")) {
    const style = h("link", { id: "xterm-style", rel: "stylesheet", href: "xterm.css" });
    await new Promise((loaded) => document.head.append(Object.assign(style, { onload: loaded })));
  }
  const colour = (name) => getComputedStyle(screen).getPropertyValue(name);
  const theme = () => ({
    background: colour("--card"),
    foreground: colour("--text"),
    cursor: colour("--accent"),
    selectionBackground: colour("--line"),
  });
  const terminal = new Terminal({
    fontFamily: colour("--mono"),
    fontSize: 13,
    minimumContrastRatio: 4.5,
    theme: theme(),
    linkHandler: { activate() {} }, // A guest's link could say one thing and lead to another.
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(screen);
  fit.fit();
  addEventListener("resize", () => fit.fit(), { signal });
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.addEventListener("change", () => (terminal.options.theme = theme()), { signal });
  signal.addEventListener("abort", () => terminal.dispose());
  return terminal;
}

async function converse(terminal, guest, signal) {
  const pty = () => ({ size: { rows: terminal.rows, cols: terminal.cols } });
  const tag = `dashboard-${crypto.getRandomValues(new Uint32Array(2)).join("")}`;
  const process = { tag };
  let started;
  // One after another, or keys could arrive out of order.
  let queue = new Promise((resolve) => (started = resolve));
  const send = (name, message) => {
    queue = queue.then(() => guest.call(RPC + name, { process, ...message })).catch(() => {});
  };
  const type = (bytes) => send("SendInput", { input: { pty: toBase64(bytes) } });
  const hangUp = () => {
    const message = { process, signal: "SIGNAL_SIGKILL" };
    guest.call(`${RPC}SendSignal`, message, { signal: null, keepalive: true }).catch(() => {});
  };

  terminal.onData((text) => type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => type(Uint8Array.from(text, (byte) => byte.charCodeAt(0))));
  terminal.onResize(() => send("Update", { pty: pty() }));
  signal.addEventListener("abort", hangUp);
  addEventListener("pagehide", hangUp, { signal });

  const shell = { cmd: "/bin/bash", args: ["-l"], envs: { TERM: "xterm-256color" } };
  for await (const event of guest.start({ process: shell, pty: pty(), tag })) {
    if (event.start) started();
    if (event.data?.pty) await new Promise((shown) => terminal.write(fromBase64(event.data.pty), shown));
  }
}

export async function terminalTab(context) {
  const { panel, guest, signal } = context;
  const screen = h("div.screen");
  let ending = "The shell has ended. ";
  panel.replaceChildren(screen);
  try {
    const terminal = await makeTerminal(screen, signal);
    terminal.focus();
    await converse(terminal, guest, signal);
  } catch (error) {
    ending = `${error.message} `;
  }
  if (!signal.aborted) panel.append(note(ending, button("", "New shell", () => void terminalTab(context))));
}
