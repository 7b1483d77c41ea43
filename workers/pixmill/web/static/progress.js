// The fleet's progress, polled every second while the page is visible.

import { call } from "./api.js";
import { $, count, duration } from "./dom.js";

const POLL_MS = 1000;
// The bar counts from here: what was finished when nothing was last pending.
let earlier = 0;

/** `refresh` is told whether anything has changed since it last returned true. */
export async function watchProgress(refresh) {
  let last;
  for (;;) {
    if (!document.hidden && !$("#sign-in").open) {
      try {
        const status = await call("status");
        show(status);
        const now = `${status.index.updates} ${status.index.compared} ${status.failed}`;
        if (last === undefined || refresh(now !== last)) last = now;
      } catch (error) {
        say([error.message]);
        last = "away";
      }
    }
    await new Promise((wake) => setTimeout(wake, POLL_MS));
  }
}

function show({
  pending,
  done,
  failed,
  stages,
  index,
  rate,
  seconds_left,
  paused,
  worker_errors,
  unscanned,
}) {
  earlier = pending ? Math.min(earlier, done + failed) : done + failed;
  Object.assign($("#failed"), { hidden: !failed, textContent: failed.toLocaleString() });
  const untagged = stages.analyze ? stages.analyze.waiting + stages.analyze.running : 0;
  const idle = Object.keys(stages).filter(
    (name) => stages[name].waiting && !stages[name].processes,
  );
  if (index.waiting && !index.processes) idle.push("index");
  say(
    [
      untagged && `${count(untagged, "image")} to tag`,
      pending > untagged && `${count(pending - untagged, "image")} to caption`,
      rate && (rate >= 1 ? `${rate.toFixed(1)} a second` : `${(1 / rate).toFixed(1)} s each`),
      seconds_left && `about ${duration(seconds_left)} left`,
      index.lag > 30 && `${count(index.waiting, "image")} to index`,
      paused && "Paused",
      unscanned && `Waiting for a “pixmill scan”: ${count(unscanned, "older or cancelled object")}`,
      ...idle.map((name) => `No worker is ready for the ${name} queue`),
      ...worker_errors,
      index.error,
    ],
    pending && { max: pending + done + failed - earlier, value: done + failed - earlier },
  );
}

function say(parts, bar) {
  const text = parts.filter(Boolean).join(" · ");
  $("#work").hidden = !text;
  $("#work span").textContent = text;
  Object.assign($("#work progress"), { hidden: !bar }, bar);
}
