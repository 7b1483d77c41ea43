// The ways to narrow the results: folders, tag chips and the form of other filters.

import { current, go, linkTo, linkWith } from "./address.js";
import { $, count, element, fill } from "./dom.js";

const CHIPS = 16;
const NONE = { tags: [], folders: [], undated: 0 };
const form = $("#filters");

/** `facets` is a reply of `GET /api/facets`. Without it, only the chosen filters show. */
export function showFacets(state, facets = NONE) {
  const link = (changes) => linkTo({ ...state, image: "", ...changes });
  const chip = (text, number, changes) =>
    element(
      "a",
      { href: link(changes) },
      `${text} `,
      element("small", { className: "quiet" }, number.toLocaleString(), facets.partial && "+"),
    );
  fill($("#folders"), ...breadcrumbs(state, facets, link), ...folders(facets, chip));
  const offered = facets.tags.filter(({ name }) => !state.tag.includes(name)).slice(0, CHIPS);
  fill(
    $("#chips"),
    ...chosen(state, link),
    ...offered.map(({ name, count }) =>
      identified(`tag ${name}`, chip(name, count, { tag: [...state.tag, name] })),
    ),
  );
  fill($("#all-tags"), ...facets.tags.map(({ name }) => element("option", { value: name })));
  const undated = `${facets.partial ? "At least " : ""}${count(facets.undated, "image")}`;
  fill($("#undated"), facets.undated ? `${undated} with no date left out` : "");
}

export function resetForm(state) {
  form.tag.value = "";
  for (const name of ["prefix", "since", "until"]) form[name].value = state[name];
}

export function showForm(isShown) {
  form.hidden = !isShown;
  $("#more-filters").ariaExpanded = isShown;
}

$("#more-filters").onclick = () => showForm(form.hidden);

form.onsubmit = (event) => {
  event.preventDefault();
  const { tag, prefix, ...dates } = Object.fromEntries(new FormData(form));
  const state = current();
  const folder = prefix && prefix !== state.prefix ? prefix.replace(/\/?$/, "/") : prefix;
  go(linkWith({ ...dates, prefix: folder, tag: [...new Set([...state.tag, tag.trim()])] }));
};

function identified(identity, link) {
  link.dataset.identity = identity;
  return link;
}

function breadcrumbs({ prefix }, facets, link) {
  if (!prefix) return facets.folders.length ? [element("span", {}, "Folders")] : [];
  const parts = prefix.match(/[^/]*\/|[^/]+$/g);
  const crumb = (text, path) =>
    identified(
      `folder ${path}`,
      element(
        "a",
        { className: "crumb", href: link({ prefix: path }), ariaCurrent: path === prefix || null },
        text,
      ),
    );
  return [
    crumb("All folders", ""),
    ...parts.map((part, at) =>
      crumb(part.endsWith("/") ? lastFolder(part) : `${part}…`, parts.slice(0, at + 1).join("")),
    ),
  ];
}

const lastFolder = (path) => path.split("/").at(-2) || "/";

const folders = (facets, chip) => [
  ...facets.folders.map(({ name, count }) =>
    identified(`folder ${name}`, chip(lastFolder(name), count, { prefix: name })),
  ),
  ...(facets.more_folders ? [element("span", {}, "For others, type one in More filters")] : []),
];

function chosen(state, link) {
  const chip = (text, changes) =>
    element(
      "a",
      { className: "chosen", href: link(changes), ariaLabel: `Remove ${text}` },
      `${text} ×`,
    );
  return [
    ...["like", "since", "until"]
      .filter((name) => state[name])
      .map((name) => chip(`${name} ${state[name]}`, { [name]: "" })),
    ...state.tag.map((tag) =>
      identified(`tag ${tag}`, chip(tag, { tag: state.tag.filter((one) => one !== tag) })),
    ),
  ];
}
