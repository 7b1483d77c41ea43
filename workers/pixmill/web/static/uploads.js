// Files and folders that are dropped on the page, or chosen.

import { go } from "./address.js";
import { call } from "./api.js";
import { $, bytes, element } from "./dom.js";

const AT_ONCE = 3;
// The same folders that `pixmill upload` skips.
const HIDDEN = /^(\.|@eaDir|\$RECYCLE\.BIN|__MACOSX)/;
const OUTCOMES = {
  uploaded: "uploaded",
  unchanged: "already there",
  other: "not images",
  failed: "failed",
};

const waiting = [];
const failed = [];
let sending = 0;
let counts = {};

export function acceptUploads() {
  for (const name of ["files", "folder"]) {
    $(`#add-${name}`).onclick = () => $(`#${name}`).click();
    $(`#${name}`).onchange = ({ target }) => {
      const chosen = [...target.files].map((file) => ({
        key: file.webkitRelativePath || file.name,
        file,
      }));
      target.value = "";
      add(
        chosen.filter(
          ({ key }) =>
            !key
              .split("/")
              .slice(1, -1)
              .some((part) => HIDDEN.test(part)),
        ),
      );
    };
  }
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("#dropping").hidden = false;
  });
  addEventListener("dragleave", (event) => ($("#dropping").hidden = !event.relatedTarget));
  addEventListener("drop", drop);
  addEventListener("beforeunload", (event) => sending && event.preventDefault());
  $("#stop").onclick = () => (waiting.length = 0);
  $("#resend").onclick = () => {
    counts.failed -= failed.length;
    for (const { line } of failed) line.remove();
    add(failed.splice(0));
  };
  $("#dismiss").onclick = () => {
    $("#uploads").hidden = true;
    $("#uploads ul").replaceChildren();
    [counts, failed.length] = [{}, 0];
  };
}

async function drop(event) {
  $("#dropping").hidden = true;
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  // The browser forgets these once the event is over.
  const items = [...event.dataTransfer.items].map((item) => [
    item.webkitGetAsEntry(),
    item.getAsFile(),
  ]);
  const found = [];
  for (const [entry, file] of items) {
    if (entry) await walk(entry, entry.name, found);
    else if (file) found.push({ key: file.name, file });
  }
  add(found);
}

async function walk(entry, key, found) {
  try {
    if (entry.isFile)
      return found.push({ key, file: await new Promise((...ends) => entry.file(...ends)) });
    const reader = entry.createReader();
    // Each call gives only some of the folder.
    for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
      for (const child of some) {
        if (child.isFile || !HIDDEN.test(child.name))
          await walk(child, `${key}/${child.name}`, found);
      }
    }
  } catch (error) {
    tell("failed", `${key}: ${error.message}`);
  }
}

async function add(files) {
  if (!files.length) return tell();
  if (location.search) go("./");
  scrollTo(0, 0);
  const limit = await call("status").then(
    (status) => status.max_upload_bytes,
    () => Infinity,
  );
  for (const one of files) {
    if (/^(video|audio)\//.test(one.file.type)) tell("other");
    else waiting.push(one);
  }
  while (sending < AT_ONCE && waiting.length) sendAll(limit);
  tell();
}

async function sendAll(limit) {
  sending++;
  while (waiting.length) {
    const { key, file } = waiting.shift();
    try {
      if (file.size > limit) throw new Error(`It is over the limit of ${bytes(limit)}.`);
      const sent = await call("images", { key }, { method: "POST", body: file });
      tell(
        sent.action,
        sent.key !== key && `Another image has the key ${key}, so this one is ${sent.key}.`,
      );
    } catch (error) {
      if (error.status === 415) tell("other");
      else failed.push({ key, file, line: tell("failed", `${key}: ${error.message}`) });
    }
  }
  sending--;
  tell();
}

/** Returns the line that it adds, if any. */
function tell(outcome, text) {
  if (outcome) counts[outcome] = (counts[outcome] ?? 0) + 1;
  const line =
    text &&
    $("#uploads ul").appendChild(
      element("li", { className: outcome === "failed" ? "error" : "" }, text),
    );
  const parts = Object.entries(counts)
    .filter(([, number]) => number)
    .map(([name, number]) => `${number.toLocaleString()} ${OUTCOMES[name]}`);
  if (sending) parts.push(`${(waiting.length + sending).toLocaleString()} to go`);
  // Marked busy, so that a screen reader announces only the final result.
  Object.assign($("#uploads span"), {
    ariaBusy: sending > 0,
    textContent: parts.join(", ") || "There were no files in that.",
  });
  $("#stop").hidden = !sending;
  $("#resend").hidden = sending > 0 || !failed.length;
  $("#dismiss").hidden = sending > 0;
  $("#uploads").hidden = false;
  return line;
}
