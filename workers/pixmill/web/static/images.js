// The main view: the search, its filters and the grid.

import { current, go, linkTo, linkWith } from "./address.js";
import { call } from "./api.js";
import { $, count, element, fill, noticeParts } from "./dom.js";
import { Grid } from "./grid.js";

const CHIPS = 16;
let state;
let hasFailed = false;
// The scroll position that Back restores, once the grid is long enough.
let place = 0;

export const grid = new Grid($("#grid"), { onPage, onError });

export function show(shown) {
  const { q, like, tag, prefix, since, until, weak } = (state = shown);
  place = history.state?.scrollY ?? 0;
  const form = $("#more-filters form");
  form.tag.value = "";
  for (const name of ["prefix", "since", "until"]) form[name].value = state[name];
  $("#summary").textContent = q || like ? "Searching…" : "";
  for (const box of [$("#notice"), $("#trouble")]) box.replaceChildren();
  grid.show((offset, limit) =>
    call("images", { q, like, tag, prefix, since, until, weak, offset, limit }),
  );
  showChips([]);
  loadTags();
}

/** Returns whether it refreshed. It does not while the user has scrolled down. */
export function refresh() {
  if (grid.isLoading || (scrollY > innerHeight / 2 && !hasFailed)) return false;
  grid.refresh();
  loadTags();
  return true;
}

$("#more-filters form").onsubmit = (event) => {
  event.preventDefault();
  const { tag, ...others } = Object.fromEntries(new FormData(event.target));
  $("#more-filters").open = false;
  go(linkWith({ ...others, tag: [...new Set([...current().tag, tag.trim()])] }));
};

async function loadTags() {
  const asked = state;
  const { tag, prefix, since, until } = state;
  const tags = await call("tags", { tag, prefix, since, until, limit: 1000 }).catch(() => []);
  if (asked !== state) return;
  $("#all-tags").replaceChildren(...tags.map((one) => element("option", { value: one.tag })));
  showChips(tags.filter((one) => !tag.includes(one.tag)).slice(0, CHIPS));
}

function showChips(offered) {
  const link = (changes) => linkTo({ ...state, image: "", ...changes });
  const chosen = (text, changes) =>
    element(
      "a",
      { className: "chosen", href: link(changes), ariaLabel: `Remove ${text}` },
      `${text} ×`,
    );
  const others = { like: "like", prefix: "under", since: "since", until: "until" };
  const chips = [
    ...Object.entries(others)
      .filter(([name]) => state[name])
      .map(([name, word]) => chosen(`${word} ${state[name]}`, { [name]: "" })),
    ...state.tag.map((tag) => chosen(tag, { tag: state.tag.filter((one) => one !== tag) })),
    ...offered.map(({ tag, count }) =>
      element(
        "a",
        { href: link({ tag: [...state.tag, tag] }) },
        `${tag} `,
        element("small", { className: "quiet" }, count.toLocaleString()),
      ),
    ),
  ];
  const focused = $("#chips :focus")?.href;
  fill($("#chips"), ...chips);
  [...$("#chips").children].find((chip) => chip.href === focused)?.focus();
}

function onPage(page, number) {
  hasFailed = false;
  $("#trouble").replaceChildren();
  if (place) scrollTo(0, place);
  place = 0;
  const isSearch = page.total === null;
  const found = page.more ? "Best matches first" : `${count(number, "image")}, best first`;
  fill($("#summary"), !number ? "" : isSearch ? found : `${count(number, "image")}, newest first`);

  const weak = element(
    "a",
    { className: "button", href: linkWith({ weak: "1", image: "" }) },
    "Show weak matches",
  );
  const isFiltered = state.tag.length || state.prefix || state.since || state.until;
  let parts = [];
  if (page.has_weak && number) parts = [weak];
  else if (page.has_weak)
    parts = noticeParts("No good match", "Nothing here looks like that.", weak);
  else if (!number && isFiltered) parts = noticeParts("No image passes these filters");
  else if (!number && state.like) parts = noticeParts("There are no other images");
  else if (!number)
    parts = noticeParts(
      "No images yet",
      "Drop images or a folder on this page, or choose Add files.",
    );
  fill($("#notice"), ...parts);
}

function onError(error) {
  hasFailed = true;
  $("#summary").textContent = "";
  const again = element("button", { onclick: refresh }, "Try again");
  fill(
    $("#trouble"),
    element(
      "div",
      { className: "line card" },
      element("span", { className: "error" }, error.message),
      again,
    ),
  );
}
