// What a record says of its image: the caption, the tags and the facts.

import { linkTo } from "./address.js";
import { url } from "./api.js";
import { bytes, element } from "./dom.js";
import { status } from "./status.js";

/** `progress` is the image's entry in `POST /api/states`, or undefined while that is unknown. */
export function details(record, progress) {
  const { source, image, tags, caption, error } = record;
  const line = (className, text) => element("p", { className }, text);
  return [
    element(
      "p",
      { className: caption ? "" : "quiet", role: "status" },
      caption?.text ?? noCaption(progress),
    ),
    image?.warning && line("warning", `Warning: ${image.warning}`),
    record.missing && line("warning", "This image is missing from the bucket."),
    error && line("error", `Failed in ${error.stage}: ${error.message}`),
    tags?.items.length
      ? element("div", { className: "scores" }, ...tags.items.flatMap(score))
      : line("quiet", image?.blank ? "This image is blank." : "No tags."),
    element("dl", {}, ...facts(record)),
    element("a", { href: url("original", { key: source.key }) }, "Download the original"),
  ].filter(Boolean);
}

function noCaption(progress) {
  if (!progress) return "…";
  const isComing = status?.stages.caption && ["waiting", "held"].includes(progress.state);
  return isComing ? "Its caption is on its way…" : "No caption.";
}

const score = ({ label, score }) => [
  element("a", { href: linkTo({ tag: label }) }, label),
  element("meter", { value: score, ariaLabel: label }),
  element("span", { className: "quiet" }, score.toFixed(2)),
];

function facts({ source, image }) {
  const folder = source.key.slice(0, source.key.lastIndexOf("/") + 1);
  const all = {
    Size: `${image ? `${image.width} × ${image.height}, ` : ""}${bytes(source.bytes)}`,
    Format: image?.format,
    Taken: image?.taken_at?.replace("T", " "),
    Folder: folder && element("a", { href: linkTo({ prefix: folder }) }, folder),
  };
  return Object.entries(all)
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
}
