// What is shown of each row: which picture, which annotations on it, and which caption.

import { byId, fill, h } from "./dom.js";

const NAMES = Symbol("class names");

const hidden = new Set();
const chosen = { cover: null, caption: null };
const listeners = [];

export const onChange = (listener) => listeners.push(listener);

export const isShown = (name) => !hidden.has(name);

export function cover(scene) {
  return scene.visuals.find((tensor) => tensor.name === chosen.cover) ?? scene.visuals[0];
}

export function chooseCover(name) {
  chosen.cover = name;
  announce();
}

export function caption(scene) {
  if (chosen.caption === "") return undefined;
  return (
    scene.captions.find((tensor) => tensor.name === chosen.caption) ??
    scene.captions.find((tensor) => /caption|title|description/i.test(tensor.name)) ??
    scene.captions.find((tensor) => tensor.kind === "text")
  );
}

/** Layers are numbered from 1, as their keys are. */
export function toggleNumber(scene, number) {
  const overlay = scene.overlaysOn(cover(scene))[number - 1];
  if (overlay) toggle(overlay.name);
}

export const toggleNames = () => toggle(NAMES);

/** A checkbox for each layer of the chosen picture. */
export function switches(scene) {
  const overlays = scene.overlaysOn(cover(scene));
  const all = overlays.map(({ name }, i) => [name, name, i < 9 && String(i + 1)]);
  if (overlays.length && scene.labels.length) all.push([NAMES, "Class names", "n"]);
  return all.map(([layer, text, key]) => {
    const box = h("input", { type: "checkbox", onchange: () => toggle(layer) });
    Object.assign(box, { layer, checked: isShown(layer) });
    const hint = key && h("kbd", { "aria-hidden": true }, key);
    return h("label.layer-switch", {}, box, h("span", {}, text), hint);
  });
}

export function showControls(scene) {
  if (!scene.visuals.length) return fill(byId("layers"));
  const list = h("div", {}, switches(scene));
  const pickCover = (name) => {
    chooseCover(name);
    fill(list, switches(scene));
  };
  const pickCaption = (name) => {
    chosen.caption = name;
    announce();
  };
  const controls = [
    scene.visuals.length > 1 && choice("Show", scene.visuals, cover(scene), pickCover),
    scene.captions.length > 0 &&
      choice("Caption", [{ name: "" }, ...scene.captions], caption(scene), pickCaption),
  ];
  const isEmpty = !controls.some(Boolean) && !list.children.length;
  fill(byId("layers"), !isEmpty && h("section", {}, h("h3", {}, "Layers"), list, controls));
}

function choice(title, tensors, selected, pick) {
  const options = tensors.map((tensor) =>
    h("option", { value: tensor.name, selected: tensor === selected }, tensor.name || "None"),
  );
  const select = h("select", { onchange: () => pick(select.value) }, options);
  return h("label.choice", {}, title, select);
}

function toggle(layer) {
  if (!hidden.delete(layer)) hidden.add(layer);
  for (const box of document.querySelectorAll(".layer-switch input")) box.checked = isShown(box.layer);
  for (const element of document.querySelectorAll(".layer")) {
    element.hidden = !isShown(element.dataset.tensor);
  }
  document.body.classList.toggle("nameless", !isShown(NAMES));
}

const announce = () => listeners.forEach((listener) => listener());
