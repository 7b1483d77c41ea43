// The URL holds the page's whole state, so a link to it can be shared.

import { query } from "./api.js";

const NAMES = ["view", "q", "like", "prefix", "since", "until", "weak", "image"];

export function current() {
  const given = new URLSearchParams(location.search);
  const state = Object.fromEntries(NAMES.map((name) => [name, given.get(name) ?? ""]));
  return { ...state, tag: given.getAll("tag") };
}

export const linkTo = (state) => `./${query(state) && `?${query(state)}`}`;

export const linkWith = (changes) => linkTo({ ...current(), ...changes });

export function go(link, { replace = false } = {}) {
  const before = current();
  const opensImage = new URL(link, location).searchParams.has("image");
  history.replaceState({ ...history.state, scrollY }, "");
  // All the images that are opened from one view share one history entry.
  if (replace || (opensImage && before.image)) history.replaceState(history.state, "", link);
  else history.pushState({ isOverView: opensImage }, "", link);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Links within the page change it without loading it again. */
export function followLinks() {
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (link && isPlain && link.pathname === location.pathname) {
      event.preventDefault();
      go(link.href);
    }
  });
}
