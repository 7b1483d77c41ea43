// One image's own view, over whichever view it was opened from.

import { current, go, linkTo, linkWith } from "./address.js";
import { call, url } from "./api.js";
import { $, bytes, element, notice } from "./dom.js";
import { grid } from "./images.js";
import { thumbnail, tile } from "./tile.js";

const dialog = $("#image");
let shown = "";

export async function show(key) {
  if (key === shown) return;
  const before = shown;
  shown = key;
  if (!key) {
    dialog.close();
    if (!current().view) grid.reveal(before, { focus: true });
    return;
  }
  $("#image-key").textContent = key;
  $("#image-body").replaceChildren();
  if (!dialog.open) dialog.showModal();
  if (!dialog.contains(document.activeElement)) $("#image [data-close]").focus();
  for (const button of dialog.querySelectorAll("[data-step]")) button.hidden = !!current().view;
  if (!current().view) grid.reveal(key, { focus: false });

  const parts = await call("record", { key }).then(
    (record) => [picture(record), record.embeddings && similar(key)].filter(Boolean),
    (error) => [notice("That did not work", error.message)],
  );
  if (key === shown) $("#image-body").replaceChildren(...parts);
}

function step(by) {
  const hit = !current().view && grid.beside(shown, by);
  if (hit) go(linkWith({ image: hit.key }), { replace: true });
}

dialog.onclose = () => {
  if (!current().image || dialog.open) return;
  // Back must not open it again.
  if (history.state?.isOverView) history.back();
  else go(linkWith({ image: "" }), { replace: true });
};
dialog.onclick = ({ target }) => {
  if ("close" in target.dataset) dialog.close();
  if (target.dataset.step) step(Number(target.dataset.step));
};
dialog.onkeydown = (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && !event.altKey && !event.metaKey) step(by);
};

function picture({ source, image, tags, caption, error }) {
  const facts = {
    Size: `${image ? `${image.width} × ${image.height}, ` : ""}${bytes(source.bytes)}`,
    Format: image?.format,
    Taken: image?.taken_at?.replace("T", " "),
  };
  const rows = Object.entries(facts)
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  const scores = (tags?.items ?? []).flatMap(({ label, score }) => [
    element("a", { href: linkTo({ tag: label }) }, label),
    element("meter", { value: score, ariaLabel: label }),
    element("span", { className: "quiet" }, score.toFixed(2)),
  ]);
  const large = image && {
    src: thumbnail(source.key, source.etag, "large"),
    alt: caption?.text ?? source.key,
    draggable: false,
  };
  return element(
    "div",
    { className: "picture" },
    large && element("img", large),
    element(
      "div",
      {},
      element("p", { className: caption ? "" : "quiet" }, caption?.text ?? "No caption."),
      error && element("p", { className: "error" }, `Failed in ${error.stage}: ${error.message}`),
      scores.length
        ? element("div", { className: "scores" }, ...scores)
        : element("p", { className: "quiet" }, "No tags."),
      element("dl", {}, ...rows),
      element("a", { href: url("original", { key: source.key }) }, "Download the original"),
    ),
  );
}

function similar(key) {
  const section = element("section", {}, element("h3", {}, "Similar images"));
  const say = (text) => element("p", { className: "quiet" }, text);
  call("images", { like: key, limit: 9 }).then(
    ({ hits, more, has_weak }) => {
      const tiles = hits.map((hit) => tile(hit, { labelled: false }));
      section.append(
        hits.length
          ? element("div", { className: "tiles" }, ...tiles)
          : say("No image is similar."),
      );
      const link = linkTo({ like: key, weak: more ? "" : "1" });
      if (more || has_weak)
        section.append(say(element("a", { href: link }, more ? "Show more" : "Show weak matches")));
    },
    (error) => section.append(say(error.message)),
  );
  return section;
}
