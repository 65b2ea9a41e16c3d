// All sandboxes. The server searches and pages, so their number costs the browser nothing.
import { ask } from "./api.js";
import { h, keepFresh, show, table } from "./dom.js";
import { cores, duration, plot, size } from "./format.js";

const PAGE = 50;
const POINTS = 24;
const TITLES = ["Sandbox", "State", "Level", "Template", "Age", "CPU, in cores", "Memory"];

let search = "";
let offset = 0;

function row(sandbox, now) {
  const { id, state, milliCores, memoryBytes } = sandbox;
  const latest = (values, format) => (state === "running" && values.length ? format(values.at(-1)) : "–");
  return [
    h("a.mono", { href: `#/sandboxes/${id}`, id: `to-${id}` }, id),
    h(`span.state.${state}`, {}, state),
    h("span.badge", {}, sandbox.isolation),
    sandbox.template,
    duration(now - Date.parse(sandbox.startedAt)),
    [plot("cpu", milliCores, POINTS, 1000), latest(milliCores, cores)],
    [plot("memory", memoryBytes, POINTS, 1.5 * Math.max(...memoryBytes, 16 << 20)), latest(memoryBytes, size)],
  ];
}

const figure = (title, value) => h("div.card", {}, h("h2", {}, title), h("div.figure", {}, value));

export function listView(main, signal) {
  const totals = h("div.cards");
  const rows = h("div.card");
  const place = h("span.quiet.end");
  const earlier = h("button", { onclick: () => turn(-PAGE) }, "Newer");
  const later = h("button", { onclick: () => turn(PAGE) }, "Older");
  const words = "Search ids, templates and metadata";
  const box = h("input", { type: "search", value: search, placeholder: words, ariaLabel: words });
  main.append(totals, h("div.bar", {}, box, place, earlier, later), rows);

  let newest = 0;
  const refresh = keepFresh(signal, async () => {
    const asked = ++newest;
    const query = new URLSearchParams({ search, offset, limit: PAGE, points: POINTS });
    const all = await ask("GET", `/hutch/v1/sandboxes?${query}`, { signal });
    if (asked !== newest) return;
    if (offset > 0 && offset >= all.matching) return turn(-offset);
    show(
      totals,
      figure("Running", all.running),
      figure("Paused", all.paused),
      figure("Cores in use", cores(all.milliCores)),
      figure("Memory in use", size(all.memoryBytes)),
    );
    const none = search ? "No sandbox matches." : "No sandboxes yet. Those that a client creates appear here.";
    show(rows, table(TITLES, all.sandboxes.map((each) => row(each, Date.parse(all.now))), none));
    place.textContent = all.matching ? `${offset + 1}–${offset + all.sandboxes.length} of ${all.matching}` : "";
    earlier.disabled = offset === 0;
    later.disabled = offset + PAGE >= all.matching;
  });

  function turn(step) {
    offset = Math.max(0, offset + step);
    refresh();
  }

  box.oninput = () => {
    search = box.value.trim();
    turn(-offset);
  };
}
