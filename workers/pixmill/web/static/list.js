// A view that shows a route of the API as a list, a page at a time.

import { call } from "./api.js";
import { $, element, fill, isOnScreen, notice } from "./dom.js";
import { keysIn } from "./tile.js";

// The most that the API gives at once.
const MAX_LIMIT = 1000;

/** `items` names the reply's list. `heading`, `row` and `empty` make elements. */
export function list(path, { size, items, heading, row, empty }) {
  const [box, end] = [$(`#${path} .rows`), $(`#${path} .end`)];
  // The request under way, and whether the last one's answer is out of date already.
  let latest = null;
  let isStale = false;
  let length = 0;
  let hasMore = false;

  async function load(offset, limit) {
    const asked = (latest = {});
    const page = await call(path, { offset, limit }).catch((error) => ({ error }));
    if (asked !== latest) return [];
    [latest, isStale] = [null, page.stale || page.error?.isTransient];
    if (page.error) {
      const again = element("button", { onclick: offset ? showMore : reload }, "Try again");
      fill(end, notice("That did not work", page.error.message, again));
      return [];
    }
    const rows = page[items].map(row);
    if (offset) box.append(...rows);
    else fill(box, page.total ? heading(page) : empty(), ...rows);
    length = offset + rows.length;
    hasMore = length < page.total;
    fill(end, hasMore ? element("button", { onclick: showMore }, "Show more") : "");
    return rows;
  }

  const reload = () => load(0, Math.min(MAX_LIMIT, Math.max(size, length)));

  async function showMore() {
    if (!latest) (await load(length, size))[0]?.querySelector("a").focus();
  }

  return {
    reload,
    show(_, extent) {
      length = extent;
      fill(box);
      fill(end, notice("Looking…"));
      return reload();
    },
    extent: () => length,
    /** Rows do not move under a user who has scrolled down or opened one. */
    refresh(hasChanged) {
      if (!hasChanged && !isStale) return true;
      const isInUse = box.firstChild && ($("#image").open || scrollY > innerHeight / 2);
      if (latest || isInUse) return false;
      reload();
      return true;
    },
    async beside(key, step) {
      if (hasMore && step > 0 && keysIn(box).at(-1) === key) await load(length, size);
      const keys = keysIn(box);
      return keys[keys.includes(key) ? keys.indexOf(key) + step : 0];
    },
    focus(key) {
      const links = [...box.querySelectorAll("[data-key]")];
      const link = key ? links.find((one) => one.dataset.key === key && isOnScreen(one)) : links[0];
      link?.focus({ preventScroll: !!key });
    },
  };
}
