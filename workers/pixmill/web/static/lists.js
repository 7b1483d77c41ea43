// The two views that are lists: duplicates and failures.

import { linkWith } from "./address.js";
import { call, post } from "./api.js";
import { $, bytes, count, element, notice } from "./dom.js";
import { tile } from "./tile.js";

// The most images that are shown of one group.
const GROUP_TILES = 24;

/** Shows the API's `path` a page at a time. */
function list(path, { size, items, heading, row, empty }) {
  const section = $(`#${path}`);
  // The request under way, and whether the last one's answer is out of date already.
  let latest = null;
  let isStale = false;

  async function load(offset) {
    const asked = (latest = {});
    const page = await call(path, { offset, limit: size }).catch((error) => ({ error }));
    if (asked !== latest) return;
    [latest, isStale] = [null, page.stale];
    const more = (from, text) => element("button", { onclick: () => latest || load(from) }, text);
    if (offset) section.lastChild.remove();
    else section.replaceChildren();
    if (page.error)
      return section.append(
        notice("That did not work", page.error.message, more(offset, "Try again")),
      );
    const rows = page[items].map(row);
    if (!offset) section.append(page.total ? heading(page) : empty());
    section.append(...rows, offset + size < page.total ? more(offset + size, "Show more") : "");
    if (offset) rows[0]?.querySelector("a").focus();
  }

  return {
    show() {
      section.replaceChildren(notice("Looking…"));
      load(0);
    },
    /** Returns whether it is now up to date. */
    refresh() {
      const isInUse =
        $("#image").open || section.querySelector(":focus-visible:not([aria-disabled])");
      if (latest || isInUse || scrollY > innerHeight / 2) return false;
      load(0);
      return true;
    },
    isStale: () => isStale,
  };
}

export const duplicates = list("duplicates", {
  size: 20,
  items: "groups",
  empty: () => notice("No duplicates", "No image is a copy of another."),
  heading: ({ total, spare_bytes }) =>
    element(
      "p",
      { className: "quiet" },
      `${count(total, "group")}. All but the first of each take ${bytes(spare_bytes)}.`,
    ),
  row: ({ exact, images }) =>
    element(
      "section",
      {},
      element(
        "h3",
        {},
        `${images.length.toLocaleString()} ${exact ? "identical files" : "copies"}`,
      ),
      element("div", { className: "tiles" }, ...images.slice(0, GROUP_TILES).map(copy)),
    ),
});

function copy(image) {
  const size = element(
    "div",
    { className: "quiet" },
    `${image.width} × ${image.height}, ${bytes(image.bytes)}`,
  );
  return element(
    "figure",
    {},
    tile(image, { labelled: false }),
    element("figcaption", {}, image.key, size),
  );
}

export const failures = list("failures", {
  size: 100,
  items: "failures",
  empty: () => notice("Nothing has failed"),
  heading: ({ total }) =>
    element(
      "div",
      { className: "line card" },
      element("h2", {}, `${count(total, "image")} failed`),
      retryButton("Retry all", null),
    ),
  row: ({ key, code, message }) =>
    element(
      "div",
      { className: "line card" },
      element(
        "div",
        {},
        element("a", { href: linkWith({ image: key }) }, key),
        element("p", {}, `${code}: ${message}`),
      ),
      retryButton("Retry", [key]),
    ),
});

function retryButton(text, keys) {
  const button = element("button", { ariaLabel: keys && `Retry ${keys[0]}` }, text);
  button.onclick = async () => {
    if (button.ariaDisabled) return;
    button.ariaDisabled = "true";
    await post("retry", { keys }).then(
      () => (button.textContent = "Queued"),
      (error) =>
        button.replaceWith(element("span", { className: "error", role: "alert" }, error.message)),
    );
  };
  return button;
}
