// A virtual grid of any length: only the tiles near the viewport exist.

import { isOnScreen } from "./dom.js";
import { unload } from "./thumbnails.js";
import { tile } from "./tile.js";

const PAGE = 60;
const GAP = 6;
// Browsers refuse taller elements. A longer grid scrolls faster than the page does.
const TALLEST = 15_000_000;

export class Grid {
  #box;
  #load = null;
  #onPage;
  #onError;
  #onTop;
  #pages = new Map();
  // The request for each page since the last refresh.
  #asked = new Map();
  #tiles = new Map();
  #count = 0;
  #total = null;
  #timer = null;
  #loading = 0;
  #hasFailed = false;
  // The one tile that Tab stops at, and whether it is to have the focus once it exists.
  #active = 0;
  #wantsFocus = false;

  /** `onTop` is called when Up is pressed in the first row. */
  constructor(box, { onPage, onError, onTop }) {
    [this.#box, this.#onPage, this.#onError, this.#onTop] = [box, onPage, onError, onTop];
    addEventListener("scroll", () => this.#draw(), { passive: true });
    addEventListener("resize", () => this.#draw());
    box.addEventListener("keydown", (event) => this.#move(event));
    addEventListener("focusin", ({ target }) => (this.#wantsFocus &&= target === box));
    addEventListener("input", () => (this.#wantsFocus = false));
  }

  /** `load(offset, limit)` gives a page of the API. Until then, it is taken to be `length` long. */
  show(load, length) {
    this.#load = load;
    this.#pages.clear();
    [this.#count, this.#total] = [length, null];
    [this.#active, this.#wantsFocus] = [0, false];
    this.#draw();
    return this.refresh();
  }

  get length() {
    return this.#count;
  }

  get isLoading() {
    return this.#loading > 0;
  }

  /** The old tiles stay until the new ones are here. */
  refresh() {
    this.#asked = new Map();
    this.#hasFailed = false;
    return this.#fetchVisible();
  }

  /** Undefined if its page is not loaded. */
  indexOf(key) {
    for (const [number, hits] of this.#pages) {
      const at = hits.findIndex((hit) => hit.key === key);
      if (at >= 0 && this.#asked.has(number)) return number * PAGE + at;
    }
  }

  async keyAt(index) {
    if (index >= 0) await this.#fetch(Math.floor(index / PAGE));
    return this.#hit(index)?.key;
  }

  /** On that image if it is on screen. With no key, on the first, as soon as it is loaded. */
  focus(key) {
    if (!key) return this.#goTo(0);
    const link = [...this.#tiles.values()].find((one) => one.dataset.key === key);
    if (link && isOnScreen(link)) link.focus({ preventScroll: true });
    this.#draw();
  }

  #hit(index) {
    return this.#pages.get(Math.floor(index / PAGE))?.[index % PAGE];
  }

  #layout() {
    const width = this.#box.clientWidth + GAP;
    const columns = Math.max(1, Math.floor(width / (innerWidth < 720 ? 118 : 190)));
    const step = width / columns;
    const whole = Math.ceil(this.#count / columns) * step;
    const height = Math.min(whole, TALLEST);
    const speed = whole > height ? (whole - innerHeight) / (height - innerHeight) : 1;
    const scrolled = Math.max(
      0,
      Math.min(-this.#box.getBoundingClientRect().top, height - innerHeight),
    );
    const first = Math.max(0, Math.floor((scrolled * speed) / step) - 2) * columns;
    const last = first + (Math.ceil(innerHeight / step) + 5) * columns;
    return { columns, step, height, speed, first, last, shift: scrolled * (speed - 1) };
  }

  #fetchVisible() {
    if (!this.#load) return;
    const { first, last } = this.#layout();
    const end = Math.max(first + 1, Math.min(last, this.#count));
    const requests = [];
    for (let number = Math.floor(first / PAGE); number * PAGE < end; number++)
      requests.push(this.#fetch(number));
    return Promise.all(requests);
  }

  #fetch(number) {
    if (!this.#asked.has(number)) this.#asked.set(number, this.#request(number));
    return this.#asked.get(number);
  }

  async #request(number) {
    const asked = this.#asked;
    this.#loading++;
    try {
      const page = await this.#load(number * PAGE, PAGE);
      if (asked !== this.#asked) return;
      // Once images have come or gone, the other pages no longer start where they did.
      if (this.#total !== null && page.total !== this.#total) this.#asked = new Map([[number]]);
      const end = number * PAGE + page.hits.length;
      this.#count = page.total ?? (page.more ? Math.max(this.#count, end + 1) : end);
      this.#total = page.total;
      this.#pages.set(number, page.hits);
      this.#draw();
      // The error stands until a refresh, which asks for the missing page again.
      if (!this.#hasFailed) this.#onPage(page, this.#count);
    } catch (error) {
      if (asked !== this.#asked) return;
      this.#hasFailed = true;
      this.#onError(error);
    } finally {
      this.#loading--;
    }
  }

  #draw() {
    if (!this.#box.clientWidth) return;
    const { columns, step, height, first, last, shift } = this.#layout();
    this.#box.style.height = `${height}px`;
    this.#box.style.setProperty("--side", `${step - GAP}px`);
    const hadFocus = document.activeElement.parentNode === this.#box;
    const old = this.#tiles;
    this.#tiles = new Map();
    for (let index = first; index < Math.min(last, this.#count); index++) {
      const hit = this.#hit(index);
      if (!hit) continue;
      const name = JSON.stringify(hit);
      const link = old.get(name) ?? tile(hit);
      old.delete(name);
      this.#tiles.set(name, link);
      link.dataset.index = index;
      link.style.translate = `${(index % columns) * step}px ${Math.floor(index / columns) * step - shift}px`;
    }
    const links = [...this.#tiles.values()];
    for (const link of [...this.#box.children].filter((one) => !links.includes(one))) {
      unload(link.firstChild);
      link.remove();
    }
    links.forEach(
      (link, at) =>
        this.#box.children[at] === link || this.#box.insertBefore(link, this.#box.children[at]),
    );

    const hasFocus = links.includes(document.activeElement);
    if (hasFocus && !this.#wantsFocus) this.#active = Number(document.activeElement.dataset.index);
    const active = links.find((link) => Number(link.dataset.index) === this.#active);
    for (const link of links) link.tabIndex = link === (active ?? links[0]) ? 0 : -1;
    if (active && (this.#wantsFocus || (hadFocus && !hasFocus))) {
      this.#wantsFocus = false;
      active.focus({ preventScroll: true });
    }
    // Skip the pages that a drag of the scroll bar passes over.
    this.#timer ??= setTimeout(() => {
      this.#timer = null;
      if (this.#loading < 2) this.#fetchVisible();
      else this.#draw();
    }, 80);
  }

  #move(event) {
    const { columns } = this.#layout();
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns };
    const step = { ...steps, Home: -Infinity, End: Infinity }[event.key];
    if (!step || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    // The grid itself has the focus once the tile that had it is scrolled away.
    const isTile = event.target !== this.#box;
    const from = isTile ? event.target : [...this.#tiles.values()].find(isOnScreen);
    const to = Number(from?.dataset.index ?? 0) + (isTile || !isFinite(step) ? step : 0);
    if (to < 0 && event.key === "ArrowUp") this.#onTop();
    else this.#goTo(Math.max(0, Math.min(this.#count - 1, to)));
  }

  #goTo(index) {
    const { columns, step, speed, shift } = this.#layout();
    const top = this.#box.getBoundingClientRect().top + Math.floor(index / columns) * step - shift;
    const below =
      Math.max(0, document.querySelector("header").getBoundingClientRect().bottom) + GAP;
    scrollBy(0, (top < below ? top - below : Math.max(0, top + step - innerHeight)) / speed);
    [this.#active, this.#wantsFocus] = [index, true];
    this.#draw();
  }
}
