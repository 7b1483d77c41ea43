// One image's own view, over whichever view it was opened from.

import { current, go, linkTo, linkWith } from "./address.js";
import { call, post } from "./api.js";
import { details } from "./details.js";
import { $, element, fill, notice } from "./dom.js";
import { status } from "./status.js";
import { thumbnail } from "./thumbnails.js";
import { tile } from "./tile.js";

const dialog = $("#image");
// The view underneath.
let view;
// What is known of the open image: `key`, `record`, `progress`, and which parts have been drawn.
let shown = { key: "" };
let stepping = Promise.resolve();

export async function show(key, over) {
  view = over;
  if (key === shown.key) return;
  const before = shown.key;
  const image = (shown = { key });
  if (!key) {
    dialog.close();
    return view.focus(before);
  }
  $("#image-key").textContent = key;
  for (const id of ["large", "details", "similar", "image-trouble"]) fill($(`#${id}`));
  if (!dialog.open) dialog.showModal();
  const scroll = history.state?.imageScroll;
  await update(image, { reread: true });
  if (image === shown && scroll) dialog.scrollTop = scroll;
}

/** Called every second: shows what workers have added, and what an outage kept back. */
export function refresh(hasRecovered) {
  if (shown.key && !shown.isBusy) update(shown, { reread: hasRecovered || shown.mustReread });
}

async function update(image, { reread }) {
  image.isBusy = true;
  if (reread) await read(image);
  if (!isComplete(image.record) && (await hasMoved(image))) await read(image);
  if (image.record?.embeddings && !image.hasSimilar) await showSimilar(image);
  image.isBusy = false;
}

const isComplete = (record) =>
  record?.tags && (record.caption || (status && !status.stages.caption));

/** Whether a worker may have written its record since that was read. */
async function hasMoved(image) {
  const states = await post("states", { keys: [image.key] }).catch(() => null);
  const before = JSON.stringify(image.progress);
  if (states) image.progress = Object.values(states)[0] ?? {};
  return JSON.stringify(image.progress) !== before;
}

async function read(image) {
  try {
    image.record = await call("record", { key: image.key });
    image.mustReread = false;
    if (image === shown) draw(image);
  } catch (error) {
    image.mustReread = error.isTransient;
    if (image === shown && !image.record) fill($("#image-trouble"), explain(error, image));
  }
}

function explain(error, { progress }) {
  if (error.status === 404 && ["waiting", "held"].includes(progress?.state))
    return notice("This image is on its way", "It shows here once it is tagged.");
  const box = notice("That did not work", error.message);
  box.classList.toggle("transient", !!error.isTransient);
  return box;
}

function draw({ record, progress }) {
  const { source, image, caption } = record;
  const large = $("#large");
  if (image && large.firstChild?.dataset.etag !== source.etag) {
    large.replaceChildren(thumbnail({ key: source.key, etag: source.etag, size: "large" }));
    large.firstChild.dataset.etag = source.etag;
  }
  if (large.firstChild) large.firstChild.alt = caption?.text ?? source.key;
  fill($("#image-trouble"));
  fill($("#details"), ...details(record, isComplete(record) ? {} : progress));
}

async function showSimilar(image) {
  const say = (text) => element("p", { className: "quiet" }, text);
  const parts = [element("h3", {}, "Similar images")];
  try {
    const { hits, more, has_weak } = await call("images", { like: image.key, limit: 9 });
    const among = [image.key, ...hits.map((hit) => hit.key)];
    const tiles = hits.map((hit) => Object.assign(tile(hit, { labelled: false }), { among }));
    parts.push(
      hits.length ? element("div", { className: "tiles" }, ...tiles) : say("No image is similar."),
    );
    const href = linkTo({ like: image.key, weak: more ? "" : "1" });
    if (more || has_weak)
      parts.push(say(element("a", { href }, more ? "Show more" : "Show weak matches")));
    image.hasSimilar = true;
  } catch (error) {
    parts.push(say(error.message));
    image.hasSimilar = !error.isTransient;
  }
  if (image === shown) fill($("#similar"), ...parts);
}

/** Steps wait for one another, so that none is lost while a page of results loads. */
function step(by) {
  stepping = stepping.then(async () => {
    const [from, among] = [shown.key, history.state?.among];
    if (!from) return;
    const key = among ? among[among.indexOf(from) + by] : await view.beside(from, by).catch(tell);
    if (key && key !== from && from === shown.key) go(linkWith({ image: key }), { replace: true });
  });
}

const tell = (error) => void fill($("#image-trouble"), notice("That did not work", error.message));

dialog.onclose = () => {
  if (!current().image || dialog.open) return;
  // Back must not open it again.
  if (history.state?.depth) history.go(-history.state.depth);
  else go(linkWith({ image: "" }), { replace: true });
};
dialog.onclick = ({ target }) => {
  if ("close" in target.dataset) dialog.close();
  if (target.dataset.step) step(Number(target.dataset.step));
};
addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (by && dialog.open && !$("#sign-in").open && !event.altKey && !event.metaKey) step(by);
});
