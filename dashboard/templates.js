// The templates that the tenant can use.
import { ask } from "./api.js";
import { h, keepFresh, note, show, table } from "./dom.js";
import { date, size } from "./format.js";

const TITLES = ["Name", "Owner", "Disk", "CPUs", "Memory", "Builds", "Updated"];
const inMiB = (count) => (count ? size(count * 2 ** 20) : "–");

const row = (template) => [
  h("span.mono", {}, template.templateID),
  template.isDefault ? "The operator" : "You",
  inMiB(template.diskSizeMB),
  template.cpuCount || "–",
  inMiB(template.memoryMB),
  template.buildCount,
  date(template.updatedAt),
];

export function templatesView(main, signal, about) {
  const rows = h("div.card");
  const hint = h("p.quiet", {}, "To add one: ", h("code", {}, "hutch template import NAME IMAGE"));
  main.append(h("h1", {}, "Templates"), rows, hint);
  keepFresh(signal, async () => {
    try {
      const stored = await ask("GET", "/templates", { signal });
      const host = [h("span.mono", {}, "host"), "The host's system folders", "–", "–", "–", "–", "–"];
      const first = (await about).offersHostTemplate ? [host] : [];
      show(rows, table(TITLES, [...first, ...stored.map(row)], "There are no templates."));
    } catch (error) {
      if (error.status !== 501) throw error;
      show(rows, note(error.message));
    }
  });
}
