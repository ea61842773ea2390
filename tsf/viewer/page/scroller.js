// Scrolls through content of any height, though browsers cap an element's at some millions of pixels.
//
// `offset` is the true place. Past the cap, a small move of the scrollbar changes it by as much, so
// that wheels, fingers and keys feel as usual, and a large move goes to that share of the whole.

import { clamp } from "./dom.js";

const MOST_HEIGHT = 4_000_000;
const EDGE = 50_000; // So much at each end is never scaled, so that the ends are reached smoothly.
const REST_MS = 200;

export class Scroller {
  offset = 0;
  #height = 0;
  #top = 0;
  #resting;

  constructor(viewport, spacer, onMove) {
    Object.assign(this, { viewport, spacer, onMove });
    viewport.addEventListener("scroll", () => this.#scrolled());
  }

  /** What to add to a true place to get its place in the spacer. */
  get shift() {
    return this.#top - this.offset;
  }

  resize(height, offset) {
    this.#height = height;
    this.spacer.style.height = `${Math.min(height, MOST_HEIGHT)}px`;
    this.moveTo(offset);
  }

  moveTo(offset) {
    this.offset = clamp(Math.round(offset), 0, this.#ends.offset);
    this.viewport.scrollTop = scaled(this.offset, this.#ends.offset, this.#ends.top);
    this.#top = this.viewport.scrollTop;
    this.onMove();
  }

  get #ends() {
    const top = Math.max(0, this.viewport.scrollHeight - this.viewport.clientHeight);
    return { top, offset: top + Math.max(0, this.#height - MOST_HEIGHT) };
  }

  #scrolled() {
    const [top, ends] = [this.viewport.scrollTop, this.#ends];
    const step = top - this.#top;
    if (!step) return;
    const isNudge = Math.abs(step) <= 2 * this.viewport.clientHeight && top > 0 && top < ends.top - 1;
    const offset = isNudge ? this.offset + step : scaled(top, ends.top, ends.offset);
    [this.offset, this.#top] = [clamp(offset, 0, ends.offset), top];
    this.onMove();
    clearTimeout(this.#resting);
    if (ends.offset > ends.top) this.#resting = setTimeout(() => this.#rest(), REST_MS);
  }

  #rest() {
    if (this.viewport.scrollTop === this.#top) this.moveTo(this.offset);
  }
}

function scaled(place, from, to) {
  if (from === to || place < EDGE) return place;
  if (place > from - EDGE) return to - (from - place);
  return EDGE + ((place - EDGE) * (to - 2 * EDGE)) / (from - 2 * EDGE);
}
