// The main view: the results of the search and its filters, in a grid.

import { linkWith } from "./address.js";
import { call } from "./api.js";
import { $, count, element, fill, noticeParts } from "./dom.js";
import { resetForm, showFacets, showForm } from "./facets.js";
import { Grid } from "./grid.js";
import { status } from "./status.js";

// How many images are shown when none matches.
const CLOSEST = 12;
let state;
// The parameters that choose the results.
let wanted;
let failure = null;
let isEmpty = false;
// The request for facets that is under way, and when the next is due.
let counting = null;
let countAt = Infinity;
let countMs = 0;

const grid = new Grid($("#grid"), { onPage, onError, onTop: () => $("#search").q.focus() });

export function show(shown, extent) {
  const { q, like, tag, prefix, since, until, weak } = (state = shown);
  wanted = { q, like, tag, prefix, since, until, weak };
  [failure, isEmpty] = [null, false];
  resetForm(state);
  showFacets(state);
  fill($("#summary"), q || like ? "Searching…" : "Loading…");
  for (const box of [$("#notice"), $("#trouble")]) fill(box);
  return Promise.all([grid.show(load, extent), loadFacets()]);
}

export const extent = () => grid.length;

export const focus = (key) => grid.focus(key);

/** Images do not move under a user who has scrolled down. */
export function refresh(hasChanged) {
  if (isEmpty) fill($("#notice"), ...whyEmpty());
  if (!counting && performance.now() > countAt) loadFacets();
  const isStale = hasChanged || failure?.isTransient || (isEmpty && !isNarrowed() && status.done);
  if (!isStale) return true;
  if (grid.isLoading || (scrollY > innerHeight / 2 && !failure)) return false;
  reload();
  return true;
}

/** From an image that is not among the results, a step leads to the first of them. */
export async function beside(key, step) {
  const index = grid.indexOf(key) ?? (await call("position", { ...wanted, key })).offset;
  return grid.keyAt(index === null ? 0 : index + step);
}

function reload() {
  grid.refresh();
  // Counting reads every result, so it gets at most a fifth of the server's time.
  countAt = Math.min(countAt, performance.now() + 4 * countMs);
}

async function load(offset, limit) {
  const asked = wanted;
  const page = await call("images", { ...asked, offset, limit });
  if (offset || page.hits.length || !page.has_weak) return page;
  const closest = await call("images", { ...asked, weak: "1", limit: CLOSEST });
  return { ...closest, more: false, has_weak: closest.more, isClosest: true };
}

async function loadFacets() {
  const started = performance.now();
  const asked = (counting = call("facets", wanted).catch((error) => ({ error })));
  countAt = Infinity;
  const facets = await asked;
  if (asked !== counting) return;
  [counting, countMs] = [null, performance.now() - started];
  if (!facets.error) showFacets(state, facets);
  else if (facets.error.isTransient) countAt = 0;
}

function onPage(page, number) {
  [failure, isEmpty] = [null, !number];
  fill($("#trouble"));
  fill($("#summary"), summary(page, number));
  const weak = element(
    "a",
    { className: "button", href: linkWith({ weak: "1", image: "" }) },
    page.isClosest ? "Show more" : "Show weak matches",
  );
  fill($("#notice"), ...(isEmpty ? whyEmpty() : page.has_weak ? [weak] : []));
}

function summary(page, number) {
  if (!number) return "";
  if (page.isClosest) return "Nothing matches well. These are the closest.";
  if (page.total !== null) return `${count(number, "image")}, newest first`;
  return page.more ? "Best matches first" : `${count(number, "image")}, best first`;
}

const isFiltered = () => state.tag.length || state.prefix || state.since || state.until;

const isNarrowed = () => isFiltered() || state.like || state.q;

function whyEmpty() {
  if (isFiltered()) return noticeParts("No image passes these filters");
  if (state.like) return noticeParts("There are no other images");
  if (status?.pending || status?.index.waiting)
    return noticeParts("Your images are on their way", "Each shows here once it is tagged.");
  if (status?.failed)
    return noticeParts(
      "No image could be read",
      element("a", { href: "?view=failures" }, "See why"),
    );
  if (status?.unscanned)
    return noticeParts("The bucket has not been scanned", "Run “pixmill scan” to add its images.");
  if (status?.missing) return noticeParts("The images are missing from the bucket");
  return noticeParts("No images yet", "Drop images or a folder on this page, or choose Add files.");
}

function onError(error) {
  failure = error;
  fill($("#summary"));
  if (error.status === 400 && (state.since || state.until)) showForm(true);
  fill(
    $("#trouble"),
    element(
      "div",
      { className: `line card ${error.isTransient ? "transient" : ""}` },
      element("span", { className: "error" }, error.message),
      element("button", { onclick: reload }, "Try again"),
    ),
  );
}
