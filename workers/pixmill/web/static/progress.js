// The fleet's progress, in the header, with the button that pauses it.

import { post } from "./api.js";
import { $, count, duration, fill } from "./dom.js";

const button = $("#pause");
let isPaused = false;

/** `status` is null while it cannot be had. */
export function showProgress(status) {
  const text = status ? sentences(status).filter(Boolean).join(" · ") : "";
  $("#work").hidden = !text;
  if (!status) return;
  const { pending, finished, failed, paused } = status;
  fill($("#work-text"), text);
  Object.assign($("#failed"), { hidden: !failed, textContent: failed.toLocaleString() });
  Object.assign($("#work progress"), { hidden: !pending, max: pending + finished, value: finished });
  button.hidden = !pending && !paused;
  showPaused(paused);
}

function showPaused(paused) {
  if (paused !== isPaused) fill($("#work .error"));
  isPaused = paused;
  fill(button, paused ? "Resume" : "Pause");
}

button.onclick = async () => {
  if (button.ariaDisabled) return;
  button.ariaDisabled = "true";
  fill($("#work .error"));
  await post(isPaused ? "resume" : "pause").then(
    ({ paused }) => showPaused(paused),
    (error) => fill($("#work .error"), `That did not work. ${error.message}`),
  );
  button.ariaDisabled = null;
};

function sentences(status) {
  const { pending, stages, index, unscanned, missing } = status;
  const untagged = stages.analyze ? stages.analyze.waiting + stages.analyze.running : 0;
  const idle = Object.keys(stages).filter(
    (name) => stages[name].waiting && !stages[name].processes,
  );
  if (index.waiting && !index.processes) idle.push("index");
  return [
    status.paused && "Paused",
    untagged && `${count(untagged, "image")} to tag`,
    pending > untagged && `${count(pending - untagged, "image")} to caption`,
    ...(status.storage_error ? [] : pace(status)),
    index.lag > 30 && `${count(index.waiting, "image")} to index`,
    unscanned && `Waiting for a “pixmill scan”: ${count(unscanned, "older or cancelled object")}`,
    missing &&
      `${count(missing, "image")} missing from the bucket: restore them, or confirm with “pixmill prune”`,
    ...idle.map((name) => `No worker is ready for the ${name} queue`),
    ...status.worker_errors,
    index.error,
  ];
}

const pace = ({ rate, seconds_left }) => [
  rate && (rate >= 1 ? `${rate.toFixed(1)} a second` : `${(1 / rate).toFixed(1)} s each`),
  seconds_left && `about ${duration(seconds_left)} left`,
];
