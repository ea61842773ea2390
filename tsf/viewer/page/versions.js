// The dataset's name, and the switch of version.

import * as address from "./address.js";
import { byId, fill, h } from "./dom.js";

export const shortId = (name) => (/^[0-9a-f]{32}$/.test(name) ? name.slice(0, 8) : name);

export function show(scene) {
  const name = scene.url.replace(/\/+$/, "").split(/[/\\]/).at(-1);
  fill(byId("name"), name).title = scene.url;
  document.title = `${name} · tsf`;

  const { saved = "" } = scene.address;
  const select = byId("version");
  const option = (text, target) => {
    const selected = (target.version ?? "") === scene.version && (target.saved ?? "") === saved;
    return Object.assign(h("option", { selected }, text), { target });
  };
  const group = (label, options) => options.length > 0 && h("optgroup", { label }, options);
  const named = (list) => list.map(([version]) => option(version, { version }));
  const isNamed = [...scene.branches, ...scene.tags].some(([version]) => version === scene.version);
  fill(
    select,
    scene.opened && option(scene.opened, { version: null }),
    group("Branches", named(scene.branches)),
    group("Tags", named(scene.tags)),
    group("Saved views", scene.saved.map((view) => option(view, { version: null, saved: view }))),
    group("Commit", scene.version && !isNamed ? [option(shortId(scene.version), { version: scene.version })] : []),
  );
  select.onchange = () => address.goTo(select.selectedOptions[0].target);
}
