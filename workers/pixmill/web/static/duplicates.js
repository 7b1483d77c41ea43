// The view of groups of copies.

import { bytes, count, element, notice } from "./dom.js";
import { list } from "./list.js";
import { tile } from "./tile.js";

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
  row: group,
});

function group({ exact, images }) {
  const title = `${images.length.toLocaleString()} ${exact ? "identical files" : "copies"}`;
  const tiles = element("div", { className: "tiles" });
  for (const image of images) tiles.append(copy(image));
  return element("section", {}, element("h3", {}, title), tiles);
}

function copy(image) {
  const size = element(
    "div",
    { className: "quiet" },
    `${image.width} × ${image.height}, ${bytes(image.bytes)}`,
  );
  return element(
    "figure",
    {},
    tile(image, { labelled: false, loading: "lazy" }),
    element("figcaption", {}, image.key, size),
  );
}
