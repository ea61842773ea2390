// The page's state that can be bookmarked. It stands after the "#", so it never leaves the browser.

/** These choose the rows. `row` and `layout` only say how they are shown. */
const OF_ROWS = ["version", "saved", "against", "change", "finding", "query", "filters", "like", "by"];

const listeners = [];

export const current = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export function rowsPart(address = current()) {
  return Object.fromEntries(OF_ROWS.filter((key) => key in address).map((key) => [key, address[key]]));
}

/** Changes some entries. An empty or null one is dropped. */
export function go(changes, { replace = false, quietly = false } = {}) {
  const entries = Object.entries({ ...current(), ...changes });
  const hash = `#${new URLSearchParams(entries.filter(([, value]) => (value ?? "") !== ""))}`;
  history[replace || hash === location.hash ? "replaceState" : "pushState"](null, "", hash);
  if (!quietly) announce();
}

/** Moves to other rows, and lets go of all that meant something only among the present ones. */
export function goTo(changes) {
  const dropped = ["saved", "against", "change", "finding", "like", "by", "row"];
  go({ ...Object.fromEntries(dropped.map((key) => [key, null])), ...changes });
}

export function filters() {
  try {
    const listed = JSON.parse(current().filters ?? "[]");
    return Array.isArray(listed) ? listed.map(String) : [];
  } catch {
    return []; // The server says what is wrong with it.
  }
}

export function toggleFilter(condition) {
  const others = filters().filter((other) => other !== condition);
  const all = others.length < filters().length ? others : [...others, condition];
  go({ filters: all.length ? JSON.stringify(all) : null, row: null });
}

export const onChange = (listener) => listeners.push(listener);

const announce = () => listeners.forEach((listener) => listener());

addEventListener("popstate", announce);
