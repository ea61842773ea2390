// The sidebar's tabs. A tab asks the server for nothing until it is opened.

import * as address from "./address.js";
import { byId } from "./dom.js";
import * as findings from "./findings.js";
import * as history from "./history.js";

const tabs = [...document.querySelectorAll("#sidebar [role=tab]")];
const narrow = matchMedia("(max-width: 820px)");
const painters = { history: history.show, quality: findings.show };
let scene;

export function setUp() {
  tabs.forEach((tab, i) => {
    tab.onclick = () => choose(tab);
    tab.onkeydown = ({ key }) => {
      const step = { ArrowLeft: tabs.length - 1, ArrowRight: 1 }[key];
      if (step) choose(tabs[(i + step) % tabs.length]).focus();
    };
  });
  byId("menu").onclick = () => setOpen(byId("sidebar").hidden);
  byId("scrim").onclick = () => setOpen(false);
  narrow.onchange = () => setOpen(!narrow.matches);
  setOpen(!narrow.matches);
  const given = address.current();
  choose(tabs["finding" in given ? 2 : "against" in given ? 1 : 0]);
}

export function show(newScene) {
  scene = newScene;
  paint();
}

/** On a narrow screen it covers the rows, so it makes way once they are to change. */
export const makeWay = () => narrow.matches && setOpen(false);

function setOpen(isOpen) {
  byId("sidebar").hidden = byId("scrim").hidden = !isOpen;
  byId("menu").setAttribute("aria-expanded", isOpen);
}

function choose(chosen) {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    byId(tab.getAttribute("aria-controls")).hidden = tab !== chosen;
  }
  paint();
  return chosen;
}

function paint() {
  for (const [id, painter] of Object.entries(painters)) if (scene && !byId(id).hidden) painter(scene);
}
