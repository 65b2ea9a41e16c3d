// A sandbox's files. Contents are only ever shown as text.
import { button, h, note, table } from "./dom.js";
import { date, size } from "./format.js";

const ROWS_MAX = 1000;
const SHOWN_MAX = 256 << 10;
const isFolder = (entry) => entry.type === "FILE_TYPE_DIRECTORY";

export function filesTab({ panel, guest, details, signal }) {
  function trail(path) {
    const parts = path.split("/").filter(Boolean);
    const to = (label, count) => button(".link", label, () => open(`/${parts.slice(0, count).join("/")}`));
    return h("div.path.mono", {}, to("/", 0), parts.flatMap((part, at) => [at > 0 ? "/" : "", to(part, at + 1)]));
  }

  const row = (entry) => [
    button(".link.mono.long", entry.name + (isFolder(entry) ? "/" : ""), () => open(entry.path)),
    isFolder(entry) ? "" : size(Number(entry.size)),
    h("span.mono", {}, entry.permissions),
    entry.owner,
    date(entry.modifiedTime),
  ];

  async function folder(path) {
    const { entries } = await guest.call("/filesystem.Filesystem/ListDir", { path, depth: 1 });
    entries.sort((a, b) => isFolder(b) - isFolder(a) || a.name.localeCompare(b.name));
    const rows = table(["Name", "Size", "Mode", "Owner", "Modified"], entries.slice(0, ROWS_MAX).map(row), "It is empty.");
    return entries.length > ROWS_MAX ? [rows, note(`And ${entries.length - ROWS_MAX} more.`)] : [rows];
  }

  async function file(path) {
    const { text, isCut } = await guest.read(path, SHOWN_MAX);
    const cure = h("code", {}, `hutch cp ${details.sandboxID.slice(0, 6)}:PATH .`);
    if (text.includes("\0")) return [note("It is not text. To fetch it: ", cure)];
    return [h("pre", {}, text), ...(isCut ? [note("That is its start. To fetch it: ", cure)] : [])];
  }

  async function open(path) {
    const { entry } = await guest.call("/filesystem.Filesystem/Stat", { path });
    const contents = await (isFolder(entry) ? folder : file)(entry.path);
    if (!signal.aborted) panel.replaceChildren(trail(entry.path), ...contents);
  }

  open("").catch((error) => signal.aborted || panel.replaceChildren(note(error.message)));
}
