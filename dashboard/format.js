// Figures, in words and as plots.

export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const at = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), units.length - 1);
  const value = bytes / 1024 ** at;
  return `${value.toFixed(at > 0 && value < 10 ? 1 : 0)} ${units[at]}`;
}

export function duration(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 100) return `${seconds} s`;
  if (seconds < 6000) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

export const cores = (thousandths) => (thousandths / 1000).toFixed(2);

const clock = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const formatWith = (format) => (text) => (Date.parse(text) ? format.format(Date.parse(text)) : "");
export const timeOfDay = formatWith(clock);
export const date = formatWith(calendar);

function shape(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** The newest value is at the right edge. `slots` values fill it, and `top` is its height. */
export function plot(kind, values, slots, top) {
  const height = Math.max(top || 0, ...values, 1);
  const first = slots - values.length;
  const points = values.map((value, at) => `${first + at},${(99 - (97 * value) / height).toFixed(1)}`);
  const svg = shape("svg", {
    class: `plot ${kind}`,
    viewBox: `0 0 ${slots - 1} 100`,
    preserveAspectRatio: "none",
    "aria-hidden": "true",
  });
  svg.append(
    shape("polygon", { points: [`${first},100`, ...points, `${slots - 1},100`].join(" ") }),
    shape("polyline", { points: points.join(" ") }),
  );
  return svg;
}
