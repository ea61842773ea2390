// The grid's layout: a tile for each row, or in a diff a wider one for the old beside the new.

import { clamp, h, numeral } from "./dom.js";
import * as layers from "./layers.js";
import { brief, chips, preview } from "./previews.js";
import { sidesOf } from "./scene.js";

const GAP = 12;
const LINE = 20;

export function gridLayout(scene, room, tileSize) {
  const [cover, caption] = [layers.cover(scene), layers.caption(scene)];
  const sides = scene.paired ? 2 : 1;
  const wanted = room < 520 ? 0.7 * tileSize : tileSize;
  const columns = Math.max(1, Math.round(room / (sides * wanted + GAP)));
  const width = (room - GAP * (columns + 1)) / columns;
  const pictureHeight = Math.round((width / sides) * (cover.kind === "audio" ? 0.5 : 0.8));
  const height = pictureHeight + 14 + LINE * (caption || scene.paired ? 2 : 1);
  const size = clamp(2 ** Math.ceil(Math.log2((width / sides) * devicePixelRatio)), 128, 1024);

  const changed = scene.paired ? scene.diff.tensors.map(([name]) => ({ name })) : [];
  const tensors = [cover, ...scene.overlaysOn(cover), ...scene.labels, caption, ...changed];
  const side = ({ title, cells, others }) =>
    h(".well", {}, preview(scene, cover, cells, size, others), title && h(`span.side.${title.toLowerCase()}`, {}, title));

  function content(row) {
    const wells = sidesOf(scene, row).map(side);
    const number = h("span.number", {}, numeral(row.position));
    const lines = scene.paired ? changeLines(row) : rowLines(scene, row, cover, caption);
    return [
      h(".wells", { style: { height: `${pictureHeight}px` } }, wells),
      h(".line", {}, number, lines[0]),
      lines[1] && h(".line", {}, lines[1]),
    ];
  }

  return {
    item: "tile",
    columns,
    margin: GAP,
    lineHeight: height + GAP,
    place: (column) => ({ left: GAP + column * (width + GAP), width, height }),
    names: [...new Set(tensors.filter(Boolean).map(({ name }) => name))],
    detail: { size, drawn: true },
    batch: Math.max(2 * columns, 8),
    content,
  };
}

function rowLines(scene, { cells }, cover, caption) {
  const others = [...cells].filter(([name, cell]) => cell.kind === "damaged" && name !== cover.name);
  const labels = scene.labels.map(({ name }) => cells.get(name)).filter((cell) => cell.labels);
  const words = caption && cells.get(caption.name);
  return [
    [others.slice(0, 1).map(([, cell]) => brief(cell)), labels.map(chips)],
    words && brief({ ...words, text: words.caption ?? words.text }),
  ];
}

/** The names of what changed, and the first change that can be put in words. */
function changeLines({ cells, before }) {
  const names = h("span.words", {}, [...before.keys()].join(", "));
  const worded = [...before].find(([name, old]) => old.text !== cells.get(name).text);
  if (!worded) return [names];
  const [name, old] = worded;
  const [was, now] = [old, cells.get(name)];
  return [names, change(...(was.labels && now.labels ? unshared(was, now) : [was, now]))];
}

/** Without the labels that both have in the same place. */
function unshared(was, now) {
  if (was.labels.length !== now.labels.length) return [was, now];
  const differs = (_, i) => was.labels[i][1] !== now.labels[i][1];
  return [was, now].map((cell) => ({ ...cell, labels: cell.labels.filter(differs) }));
}

export const change = (was, now) => [
  h("del", {}, brief(was)),
  h("span.quiet", {}, "→"),
  h("ins", {}, brief(now)),
];
