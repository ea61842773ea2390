// What stands in place of the rows when there are none to show.

import * as address from "./address.js";
import { byId, fill, h, message } from "./dom.js";
import { answerTable } from "./table.js";

const NO_STEPS = { query: null, filters: null, like: null, by: null, finding: null, row: null };

const put = (content) => (fill(byId("state"), content).hidden = !content);

const button = (text, onclick) => h("button", { onclick }, text);

export function waiting({ query, against, finding }) {
  const doing = query ? "Running the query" : against ? "Comparing" : finding ? "Inspecting" : "Loading";
  put(message("wait", doing, null, query && button("Cancel", () => address.go({ query: null }))));
}

/** Returns whether there are rows for the gallery. */
export function loaded(scene) {
  put(scene.table ? answerTable(scene.table) : scene.count ? null : empty(scene));
  return scene.count > 0;
}

export function failed(failure, retry) {
  const clear = button("Show all rows", () => address.go(NO_STEPS));
  const restart = button("Start over", () => address.goTo({ ...NO_STEPS, version: null }));
  if (failure.kind === "QueryError") return put(message("search", "The query did not run", null, clear));
  const isMistake = ["NotFoundError", "SchemaError"].includes(failure.kind);
  put(message("alert", "These rows cannot be shown", failure.message, isMistake ? restart : button("Try again", retry)));
}

function empty({ total, diff }) {
  const { query, filters } = address.current();
  if ((query || filters) && total) {
    return message("search", "No rows match", null, button("Show all rows", () => address.go(NO_STEPS)));
  }
  if (diff) return message("check", `No rows were ${diff.change}`);
  return message("empty", "No rows yet", "Rows appear here once they are appended and committed.");
}
