// The URL holds the page's whole state, so a link to it can be shared. Its history entry holds:
//
//   scroll, extent   how far the view was scrolled, and how many of its items were loaded
//   imageScroll      how far the open image's view was scrolled
//   depth            how many entries back the view is, if the open image was opened from it
//   among            the keys that the arrows step through, if they are not the view's

import { query } from "./api.js";

const NAMES = ["view", "q", "like", "prefix", "since", "until", "weak", "image"];

export function current() {
  const given = new URLSearchParams(location.search);
  const state = Object.fromEntries(NAMES.map((name) => [name, given.get(name) ?? ""]));
  return { ...state, tag: given.getAll("tag") };
}

export const linkTo = (state) => `./${query(state) && `?${query(state)}`}`;

export const linkWith = (changes) => linkTo({ ...current(), ...changes });

export const remember = (values) => history.replaceState({ ...history.state, ...values }, "");

/** A link to what is shown already loads it again. */
export function go(link, { replace = false, among } = {}) {
  const target = new URL(link, location);
  const again = target.href === new URL(linkWith({}), location).href;
  dispatchEvent(new Event("leave"));
  const { scroll, extent, depth } = history.state;
  if (again) history.replaceState({}, "");
  else if (replace) history.replaceState({ ...history.state, imageScroll: 0 }, "", target);
  else if (!target.searchParams.has("image")) history.pushState({}, "", target);
  else {
    const deeper = current().image ? depth && depth + 1 : 1;
    history.pushState({ scroll, extent, among, depth: deeper }, "", target);
  }
  dispatchEvent(new CustomEvent("popstate", { detail: { again } }));
}

/** Links within the page change it without loading it again. */
export function followLinks() {
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href]");
    const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
    if (link && isPlain && link.pathname === location.pathname) {
      event.preventDefault();
      go(link.href, { among: link.among });
    }
  });
}
