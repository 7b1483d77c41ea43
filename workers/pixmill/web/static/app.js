// Routing: shows the view that the URL names, and keeps it up to date. A view has:
//
//   show(state, extent)   loads it, with at least that many items
//   extent()              how many items it has loaded
//   refresh(hasChanged)   called every second; returns false if it has put a change off
//   beside(key, step)     the key of an image's neighbour
//   focus(key)            on that image if it is on screen; with no key, on the first item

import { current, followLinks, go, linkTo, linkWith, remember } from "./address.js";
import { $ } from "./dom.js";
import { duplicates } from "./duplicates.js";
import { failures } from "./failures.js";
import { keepFocus } from "./focus.js";
import * as image from "./image.js";
import * as images from "./images.js";
import { signInByAddress } from "./session.js";
import { status, watchStatus } from "./status.js";
import { acceptUploads } from "./uploads.js";

const VIEWS = new Map(Object.entries({ images, duplicates, failures }));
const box = $("#search").q;
let view;
let shown;
// What the status said when the view was last up to date.
let seen;

function route(event) {
  const state = current();
  const link = linkTo({ ...state, image: "" });
  document.title = [state.image || state.q, "Pixmill"].filter(Boolean).join(" · ");
  if (link !== shown || event?.detail?.again) showView(state, link);
  image.show(state.image, view);
}

async function showView(state, link) {
  const name = VIEWS.has(state.view) ? state.view : "images";
  [shown, view, box.value] = [link, VIEWS.get(name), state.q];
  for (const tab of document.querySelectorAll("[data-view]")) {
    tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
    $(`#${tab.dataset.view}`).hidden = tab.dataset.view !== name;
  }
  // The page is kept long enough for the old position until its content is back.
  const { scroll = 0, extent = 0 } = history.state ?? {};
  document.body.style.minHeight = `${scroll + innerHeight}px`;
  scrollTo(0, scroll);
  await view.show(state, extent);
  if (link === shown) document.body.style.minHeight = "";
}

function rememberPlace() {
  remember({ scroll: scrollY, extent: view.extent(), imageScroll: $("#image").scrollTop });
}

function refresh(hasRecovered) {
  const now = JSON.stringify([status.index.updates, status.index.compared, status.failed]);
  seen = hasRecovered ? "" : (seen ?? now);
  if (view.refresh(now !== seen)) seen = now;
  image.refresh(hasRecovered);
}

$("#search").onsubmit = (event) => {
  event.preventDefault();
  go(linkWith({ q: box.value.trim(), view: "", like: "", weak: "" }));
};
box.onkeydown = (event) => {
  if (event.key !== "ArrowDown" || event.isComposing) return;
  event.preventDefault();
  view.focus();
};
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.closest("input, dialog")) {
    event.preventDefault();
    box.focus();
    box.select();
  }
});

await signInByAddress();
addEventListener("hashchange", signInByAddress);
addEventListener("popstate", route);
addEventListener("leave", rememberPlace);
let scrolling;
addEventListener("scroll", () => {
  clearTimeout(scrolling);
  scrolling = setTimeout(rememberPlace, 150);
});
history.scrollRestoration = "manual";
keepFocus();
followLinks();
acceptUploads();
watchStatus(refresh);
route();
