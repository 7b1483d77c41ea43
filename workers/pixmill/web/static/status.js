// Polls the status every second while the page is visible, and shows an outage.

import { call } from "./api.js";
import { $, fill } from "./dom.js";
import { showProgress } from "./progress.js";
import { stopAskingForToken } from "./session.js";
import { retryThumbnails, suspendThumbnails } from "./thumbnails.js";

const POLL_MS = 1000;

/** The latest reply, or null before the first. */
export let status = null;
let outage = "";
const waiters = [];
let wake = () => {};

/** Resolves after the next poll that finds everything working. */
export const whenHealthy = () => new Promise((resolve) => waiters.push(resolve));

/** `onHealthy` is called after each such poll, and told whether it ends an outage. */
export async function watchStatus(onHealthy) {
  $("#sign-in").addEventListener("close", () => wake());
  for (;;) {
    if (!document.hidden || waiters.length) {
      const hasRecovered = !!outage;
      outage = await poll();
      showOutage();
      if (!outage) {
        retryThumbnails({ all: hasRecovered });
        for (const resolve of waiters.splice(0)) resolve();
        onHealthy(hasRecovered);
      }
    }
    await new Promise((resolve) => setTimeout((wake = resolve), POLL_MS));
  }
}

/** Returns what is wrong, if anything. */
async function poll() {
  try {
    // The server takes 10 seconds to find that Redis hangs.
    status = await call("status", {}, { seconds: outage ? 15 : 5, priority: "high" });
  } catch (error) {
    // Thumbnails that wait for storage may be holding all six of the browser's connections.
    if (error.isTimeout) suspendThumbnails();
    showProgress(null);
    return error.message;
  }
  stopAskingForToken();
  showProgress(status);
  return status.storage_error ?? status.redis_error ?? "";
}

function showOutage() {
  document.body.classList.toggle("in-outage", !!outage);
  for (const box of document.querySelectorAll(".outage"))
    fill(box, outage && `${outage} This page keeps trying.`);
}
