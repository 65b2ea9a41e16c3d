// A sandbox's processes and ports, as its own /proc tells them. That needs a shell, and `head`.
import { h, keepFresh, note, show, table } from "./dom.js";
import { duration, size } from "./format.js";

const ROWS_MAX = 500;
const PAGE_BYTES = 4096;
const TICK_MS = 10;
const LISTENING = "0A";
// hutch's own, which take the guest's lookups and connections out.
const OWN_PORTS = [53, 999];

/** Maps each file to the start of its contents. */
async function heads(guest, bytes, files) {
  const parts = (await guest.run(`exec head -c ${bytes} ${files}`)).split(/(?:^|\n)==> (\/proc\/[\w/]+) <==\n/);
  const found = new Map();
  for (let at = 1; at < parts.length; at += 2) if (!found.has(parts[at])) found.set(parts[at], parts[at + 1]);
  return found;
}

function keepShowing({ panel, signal }, view) {
  keepFresh(signal, async () => {
    const content = await view().catch((error) => note(error.message));
    if (!signal.aborted) show(panel, content);
  });
}

function processRow(files, path) {
  const stat = files.get(path);
  const [pid] = stat.split(" ");
  const name = stat.slice(stat.indexOf("(") + 1, stat.lastIndexOf(")"));
  const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
  const command = files.get(path.replace("stat", "cmdline"))?.replaceAll("\0", " ").trim();
  const cpuMs = (Number(fields[11]) + Number(fields[12])) * TICK_MS;
  return [pid, fields[1], fields[0], duration(cpuMs), size(fields[21] * PAGE_BYTES), h("span.mono.long", {}, command || `[${name}]`)];
}

export function processesTab(context) {
  keepShowing(context, async () => {
    const files = await heads(context.guest, 400, "/proc/self/stat /proc/[0-9]*/stat /proc/[0-9]*/cmdline");
    const own = processRow(files, "/proc/self/stat");
    const rows = [...files.keys()]
      .filter((path) => /^\/proc\/\d+\/stat$/.test(path))
      .map((path) => processRow(files, path))
      .filter(([pid]) => pid !== own[0] && pid !== own[1])
      .sort((a, b) => a[0] - b[0]);
    return table(["PID", "Parent", "State", "CPU time", "Memory", "Command"], rows.slice(0, ROWS_MAX), "None can be seen.");
  });
}

export function portsTab(context) {
  const { sandboxID, domain, network } = context.details;
  keepShowing(context, async () => {
    const files = await heads(context.guest, 1 << 20, "/proc/net/tcp /proc/net/tcp6");
    const sockets = [...files.values()].flatMap((text) => text.split("\n")).map((line) => line.trim().split(/\s+/));
    const ports = sockets.filter((fields) => fields[3] === LISTENING).map((fields) => parseInt(fields[1].split(":")[1], 16));
    const rows = [...new Set(ports)]
      .filter((port) => port > 0 && port < 65536 && !OWN_PORTS.includes(port))
      .sort((a, b) => a - b)
      .map((port) => {
        const href = `${location.protocol}//${port}-${sandboxID}.${domain}/`;
        const access = network.allowPublicTraffic === false ? "Needs the traffic token" : "Whoever has the address";
        return [port, h("a.mono", { href, target: "_blank", rel: "noopener noreferrer" }, href), access];
      });
    return table(["Port", "Address", "Open to"], rows.slice(0, ROWS_MAX), "Nothing is listening.");
  });
}
