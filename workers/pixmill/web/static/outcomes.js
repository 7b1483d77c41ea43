// The account of an upload: how many files met each outcome, and on request which.

import { $, element, fill } from "./dom.js";

// The words for one file and for several, and whether the names show without being asked for.
const OUTCOMES = {
  uploaded: { words: ["uploaded"] },
  renamed: { words: ["uploaded under another name"], open: true },
  replaced: { words: ["replaced a damaged file", "replaced damaged files"] },
  unchanged: { words: ["already there"] },
  hidden: { words: ["in a hidden folder", "in hidden folders"] },
  other: { words: ["not an image", "not images"] },
  unsent: { words: ["not sent"] },
  failed: { words: ["failed"], open: true },
};

class Outcome {
  files = [];
  #words;
  #summary = element("summary");
  #names = element("ul");
  #box;

  constructor(name, { words, open = false }) {
    this.#words = words;
    const properties = { className: name, hidden: true, open, ontoggle: () => this.draw() };
    this.#box = element("details", properties, this.#summary, this.#names);
    $("#outcomes").append(this.#box);
  }

  /** Empties it, and returns the files that it had. */
  take() {
    this.#names.replaceChildren();
    return this.files.splice(0);
  }

  draw() {
    const number = this.files.length;
    this.#box.hidden = !number;
    fill(this.#summary, `${number.toLocaleString()} ${this.#words.at(number === 1 ? 0 : -1)}`);
    if (!this.#box.open) return;
    for (const { key, note } of this.files.slice(this.#names.childElementCount))
      this.#names.append(element("li", {}, key, note && `: ${note}`));
  }
}

export const outcomes = Object.fromEntries(
  Object.entries(OUTCOMES).map(([name, options]) => [name, new Outcome(name, options)]),
);
