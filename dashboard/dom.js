// Builds the page from nodes and text alone. Nothing here parses markup, so a guest's text stays text.

const UNSEEN = /[\p{Cc}\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu;

function escaped(character) {
  if (character === "\n" || character === "\t") return character;
  return `\\u${character.codePointAt(0).toString(16).padStart(4, "0")}`;
}

/** An element. `kind` is a tag with classes, as in "span.badge". */
export function h(kind, properties = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  for (const child of children.flat()) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(String(child).replace(UNSEEN, escaped));
  }
  return element;
}

/** Changes nothing if it would look the same, so that a selection, or the focus, stays. */
export function show(parent, ...children) {
  const fresh = children.filter(Boolean);
  const same = (child, at) => child.isEqualNode(parent.childNodes[at]);
  if (fresh.length !== parent.childNodes.length || !fresh.every(same)) {
    const focused = parent.contains(document.activeElement) && document.activeElement.id;
    parent.replaceChildren(...fresh);
    if (focused) document.getElementById(focused)?.focus();
  }
}

export const note = (...text) => h("p.note", {}, ...text);

export function table(titles, rows, whenEmpty) {
  if (rows.length === 0) return note(whenEmpty);
  const row = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  const body = rows.map((cells) => row("td", cells));
  return h("table", {}, h("thead", {}, row("th", titles)), h("tbody", {}, body));
}

export function tellTrouble(text) {
  const banner = document.getElementById("trouble");
  banner.textContent = text;
  banner.hidden = !text;
}

/** It is disabled while its action runs, and a failure is shown. */
export function button(kind, label, action) {
  const element = h(`button${kind}`, { type: "button" }, label);
  element.onclick = async () => {
    element.disabled = true;
    tellTrouble("");
    try {
      await action();
    } catch (error) {
      tellTrouble(error.message);
    }
    element.disabled = false;
  };
  return element;
}

const EVERY_MS = 2000;

/** Calls `refresh` now and then, while the page can be seen. The result calls it at once. */
export function keepFresh(signal, refresh) {
  let timer;
  let hasFailed = false;
  async function turn() {
    clearTimeout(timer);
    try {
      if (!document.hidden) await refresh();
      if (hasFailed) tellTrouble("");
      hasFailed = false;
    } catch (error) {
      hasFailed = true;
      if (!signal.aborted) tellTrouble(error.message);
    }
    clearTimeout(timer);
    if (!signal.aborted) timer = setTimeout(turn, EVERY_MS);
  }
  signal.addEventListener("abort", () => clearTimeout(timer));
  document.addEventListener("visibilitychange", turn, { signal });
  turn();
  return turn;
}
