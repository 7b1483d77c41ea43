// Routing: shows the view that the URL names.

import { current, followLinks, go, linkTo, linkWith } from "./address.js";
import { $ } from "./dom.js";
import * as image from "./image.js";
import * as images from "./images.js";
import { duplicates, failures } from "./lists.js";
import { watchProgress } from "./progress.js";
import { signInByAddress } from "./session.js";
import { acceptUploads } from "./uploads.js";

const VIEWS = new Map(Object.entries({ images, duplicates, failures }));
const box = $("#search").q;
let view;
let shown;

function route() {
  const state = current();
  const name = VIEWS.has(state.view) ? state.view : "images";
  const link = linkTo({ ...state, image: "" });
  document.title = [state.image || state.q, "Pixmill"].filter(Boolean).join(" · ");
  if (link !== shown) {
    shown = link;
    box.value = state.q;
    for (const tab of document.querySelectorAll("[data-view]")) {
      tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
      $(`#${tab.dataset.view}`).hidden = tab.dataset.view !== name;
    }
    scrollTo(0, 0);
    view = VIEWS.get(name);
    view.show(state);
  }
  image.show(state.image);
}

$("#search").onsubmit = (event) => {
  event.preventDefault();
  go(linkWith({ q: box.value.trim(), view: "", like: "", weak: "" }));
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
history.scrollRestoration = "manual";
followLinks();
acceptUploads();
route();
watchProgress((hasChanged) => (hasChanged || view.isStale?.()) && view.refresh());
