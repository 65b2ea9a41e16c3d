// What a sandbox has tried to reach, among the events of its life. The newest come first.
import { ask } from "./api.js";
import { button, h, keepFresh, show, table } from "./dom.js";
import { size, timeOfDay } from "./format.js";

const TITLES = ["Time", "Outcome", "Host", "What", ""];

function describe(event) {
  const sizes = event.allowed && "sent" in event && `${size(event.sent)} out, ${size(event.received)} in`;
  const what = {
    request: `${event.method} ${event.path}${event.status ? `: ${event.status}` : ""}`,
    injection: `was given the secret ${event.secret}`,
    limit: `met the limit ${event.limit}`,
  };
  return [what[event.event] ?? event.event, event.reason, sizes].filter(Boolean).join("; ");
}

/** A program asks for a name several times in a row. */
function withoutRepeats(events) {
  const isRepeat = (event, before) =>
    event.event === "lookup" && before?.event === "lookup" && before.host === event.host && before.allowed === event.allowed;
  return events.filter((event, at) => !isRepeat(event, events[at - 1]));
}

export function timelineTab({ panel, details, signal }) {
  const path = `/hutch/v1/sandboxes/${details.sandboxID}`;

  async function allow(host) {
    await ask("POST", `${path}/allow`, { body: { host } });
    await refresh();
  }

  function row(event, at, all) {
    if (event.event === "note") return [timeOfDay(event.time), "", "", h("span.quiet.long", {}, event.message), ""];
    const outcome = event.allowed === false ? "blocked" : event.allowed ? "allowed" : "";
    const isNewestChance = event.canAllow && all.findIndex(({ host, canAllow }) => canAllow && host === event.host) === at;
    return [
      timeOfDay(event.time),
      outcome && h(`span.state.${outcome}`, {}, outcome),
      h("span.mono", {}, event.host, event.port ? `:${event.port}` : ""),
      h("span.long", {}, describe(event)),
      isNewestChance && button("", "Allow", () => allow(event.host)),
    ];
  }

  const refresh = keepFresh(signal, async () => {
    const { notes, network } = await ask("GET", `${path}/events`, { signal });
    const events = [...notes, ...withoutRepeats(network)].sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
    // Or a guest could slip another host under the pointer, just before the click.
    if (panel.querySelector("button:hover:enabled")) return;
    show(panel, table(TITLES, events.reverse().map(row), "Nothing has happened yet."));
  });
}
