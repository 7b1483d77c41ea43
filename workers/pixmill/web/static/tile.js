// An image's thumbnail, as a link to its own view.

import { linkWith } from "./address.js";
import { element } from "./dom.js";
import { thumbnail } from "./thumbnails.js";

export function tile(hit, { labelled = true, loading = "eager" } = {}) {
  const tags = hit.tags?.slice(0, 4).join(", ");
  const alt = hit.caption ?? (tags ? `${hit.key}: ${tags}` : hit.key);
  const text = `${hit.weak ? "weak match · " : ""}${tags || hit.key}`;
  return imageLink(
    hit.key,
    { className: hit.weak ? "tile weak" : "tile", title: hit.key },
    thumbnail({ key: hit.key, etag: hit.etag }, { alt, loading }),
    labelled && element("span", { ariaHidden: "true" }, text),
  );
}

export function imageLink(key, properties, ...children) {
  const link = element("a", { href: linkWith({ image: key }), ...properties }, ...children);
  link.dataset.key = key;
  return link;
}

/** The keys of the images that `box` links to, in order. */
export const keysIn = (box) => [...box.querySelectorAll("[data-key]")].map((a) => a.dataset.key);
