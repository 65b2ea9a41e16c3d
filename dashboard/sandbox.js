// One sandbox: its state, its plots, and a tab for each way to look into it.
import { ask, Guest } from "./api.js";
import { button, h, keepFresh, note, show } from "./dom.js";
import { filesTab } from "./files.js";
import { cores, duration, plot, size } from "./format.js";
import { portsTab, processesTab } from "./inside.js";
import { terminalTab } from "./terminal.js";
import { timelineTab } from "./timeline.js";

const POINTS = 150;
const TABS = {
  network: timelineTab,
  processes: processesTab,
  files: filesTab,
  ports: portsTab,
  terminal: terminalTab,
};

function gauge(title, kind, values, limit, format) {
  const latest = values.length ? format(values.at(-1)) : "–";
  const figure = h("div.figure", {}, latest, limit ? h("small", {}, ` of ${format(limit)}`) : null);
  const top = Math.min(limit || Infinity, 2 * Math.max(...values, (limit || 0) / 16));
  return h("div.card", {}, h("h2", {}, title), figure, plot(kind, values, Math.max(values.length, 30), top));
}

function gauges(details, metrics) {
  const recent = metrics.slice(-POINTS);
  const busy = recent.map((each) => each.cpuUsedPct * 10 * Math.max(each.cpuCount, 1));
  const cpus = details.hutch.limits?.cpus?.value;
  return [
    gauge("CPU, in cores", "cpu", busy, cpus * 1000, cores),
    gauge("Memory", "memory", recent.map((each) => each.memUsed), details.memoryMB * 2 ** 20, size),
  ];
}

function facts(details) {
  const left = duration(Date.parse(details.endAt) - Date.now());
  const parts = [
    details.templateID,
    `${duration(Date.now() - Date.parse(details.startedAt))} old`,
    details.state === "running" && `${details.lifecycle.onTimeout === "pause" ? "pauses" : "ends"} in ${left}`,
    ...Object.entries(details.metadata ?? {}).map(([key, value]) => `${key}=${value}`.slice(0, 80)),
  ];
  return h("span.quiet", {}, parts.filter(Boolean).slice(0, 12).join(" · "));
}

export function sandboxView(main, signal, id, wanted) {
  const path = `/sandboxes/${id}`;
  const tab = Object.hasOwn(TABS, wanted) ? wanted : "network";
  const [heading, summary, plots, panel] = [h("div.bar"), h("div"), h("div.cards.wide"), h("div.card")];
  const link = (name) =>
    h("a", { href: `#${path}/${name}`, ariaCurrent: name === tab ? "page" : null }, name[0].toUpperCase() + name.slice(1));
  main.append(heading, summary, plots, h("div.tabs", {}, Object.keys(TABS).map(link)), panel);

  let state;
  let tabLife = new AbortController();
  signal.addEventListener("abort", () => tabLife.abort());

  async function change(verb) {
    await ask("POST", `${path}/${verb}`, { body: {} });
    await refresh();
  }

  async function kill() {
    if (!confirm(`End ${id}, and delete its files?`)) return;
    await ask("DELETE", path);
    location.hash = "#/";
  }

  function enter(details) {
    state = details.state;
    show(
      heading,
      h("h1", {}, id),
      h(`span.state.${state}`, {}, state),
      h("span.badge", {}, details.hutch.isolation),
      state === "running" ? button(".end", "Pause", () => change("pause")) : button(".end", "Resume", () => change("resume")),
      button(".danger", "Kill", kill),
    );
    tabLife.abort();
    tabLife = new AbortController();
    // Looking inside could wake it.
    if (state === "paused" && tab !== "network") show(panel, note("The sandbox is paused."));
    else TABS[tab]({ panel, details, signal: tabLife.signal, guest: new Guest(details, tabLife.signal) });
  }

  const refresh = keepFresh(signal, async () => {
    try {
      const details = await ask("GET", path, { signal });
      if (details.state !== state) enter(details);
      show(summary, facts(details));
      show(plots, ...gauges(details, await ask("GET", `${path}/metrics`, { signal })));
    } catch (error) {
      if (error.status !== 404) throw error;
      tabLife.abort();
      show(main, h("div.card", {}, note(`The sandbox ${id} has ended. `, h("a", { href: "#/" }, "See the others"))));
    }
  });
}
