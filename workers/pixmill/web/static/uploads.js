// Sends files, a few at a time. Every file ends in exactly one of the outcomes.

import { go } from "./address.js";
import { upload } from "./api.js";
import { $, bytes, count, fill } from "./dom.js";
import { outcomes } from "./outcomes.js";
import { onFiles } from "./picking.js";
import { status, whenHealthy } from "./status.js";

const AT_ONCE = 3;
// After trouble that may pass, a file waits each of these in turn, and then for any outage to end.
const RETRY_SECONDS = [0, 3, 10];
// The same folders that `pixmill upload` skips.
const HIDDEN = /^(\.|@eaDir|\$RECYCLE\.BIN|__MACOSX)/;

const waiting = [];
let sending = 0;
// Whether it waits for the end of an outage, or for the user to sign in.
let isHeld = false;
let isStopped = false;

export function acceptUploads() {
  onFiles((files) => {
    if (location.search) go("./");
    scrollTo(0, 0);
    add(files);
  });
  addEventListener("beforeunload", (event) => isBusy() && event.preventDefault());
  $("#stop").onclick = () => {
    isStopped = true;
    for (const one of waiting.splice(0)) end(one, "unsent");
    draw();
  };
  $("#continue").onclick = () => add(outcomes.unsent.take());
  $("#resend").onclick = () => add(outcomes.failed.take());
  $("#dismiss").onclick = () => {
    for (const outcome of Object.values(outcomes)) outcome.take();
    $("#uploads").hidden = true;
  };
}

const isBusy = () => sending + waiting.length > 0;

const isHidden = (key) =>
  key
    .split("/")
    .slice(1, -1)
    .some((folder) => HIDDEN.test(folder));

function add(files) {
  isStopped = false;
  for (const one of files) {
    if (isHidden(one.key)) end(one, "hidden");
    else if (one.error) end(one, "failed", one.error.message);
    else if (/^(video|audio)\//.test(one.file.type)) end(one, "other");
    else waiting.push({ ...one, tries: 0 });
  }
  sendMore();
}

function sendMore() {
  if (!status) hold(0);
  while (!isHeld && sending < AT_ONCE && waiting.length) send(waiting.shift());
  draw();
}

async function hold(seconds) {
  if (isHeld) return;
  isHeld = true;
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  await whenHealthy();
  isHeld = false;
  sendMore();
}

async function send(one) {
  sending++;
  await store(one).catch((error) => {
    if (error.status === 415) end(one, "other", /: (.*)/.exec(error.message)?.[1]);
    else if (!error.isTransient || one.tries === RETRY_SECONDS.length)
      end(one, "failed", error.message);
    else if (isStopped) end(one, "unsent");
    else {
      waiting.unshift(one);
      hold(RETRY_SECONDS[one.tries++]);
    }
  });
  sending--;
  sendMore();
}

async function store(one) {
  const limit = status.max_upload_bytes;
  if (one.file.size > limit) throw new Error(`It is over the limit of ${bytes(limit)}.`);
  // A file that has gone or changed since it was chosen would look like a failed connection.
  await one.file.slice(0, 1).arrayBuffer();
  const { key, action } = await upload(one.file, { key: one.key });
  const note = key !== one.key && `another file has that name, so this one is ${key}`;
  end(one, note && action === "uploaded" ? "renamed" : action, note);
}

const end = (one, outcome, note) => outcomes[outcome].files.push({ ...one, note });

function draw() {
  const all = Object.values(outcomes);
  for (const outcome of all) outcome.draw();
  const left = sending + waiting.length;
  const total = all.reduce((sum, outcome) => sum + outcome.files.length, left);
  const when = isHeld ? " once Pixmill answers" : "";
  const toGo = left ? `, ${left.toLocaleString()} to go${when}` : "";
  fill($("#uploads-text"), total ? count(total, "file") + toGo : "There were no files in that.");
  // Marked busy, so that a screen reader announces only the final result.
  $("#uploads [role=status]").ariaBusy = isBusy();
  $("#stop").hidden = !isBusy() || isStopped;
  $("#continue").hidden = !outcomes.unsent.files.length;
  $("#resend").hidden = isBusy() || !outcomes.failed.files.length;
  $("#dismiss").hidden = isBusy();
  $("#uploads").hidden = false;
}
