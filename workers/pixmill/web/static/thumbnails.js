// Thumbnails that load again after a failure or an outage.

import { url } from "./api.js";
import { element } from "./dom.js";

// After these, a thumbnail waits for the end of an outage: its image has probably gone.
const RETRY_SECONDS = [1, 4, 15, 60];
const states = new WeakMap();

/** `parameters` are those of `GET /api/thumbnail`. */
export function thumbnail(parameters, properties) {
  const image = element("img", { className: "thumbnail", draggable: false, ...properties });
  const state = { parameters, failures: 0, due: 0 };
  states.set(image, state);
  image.onerror = () => {
    state.due = Date.now() + 1000 * (RETRY_SECONDS[state.failures++] ?? Infinity);
    unload(image);
  };
  image.src = url("thumbnail", parameters);
  return image;
}

export function suspendThumbnails() {
  for (const image of document.querySelectorAll(".thumbnail")) if (!image.complete) unload(image);
}

export function retryThumbnails({ all }) {
  for (const image of document.querySelectorAll(".thumbnail:not([src])")) {
    const state = states.get(image);
    if (all) state.failures = 0;
    if (all || state.due <= Date.now()) image.src = url("thumbnail", state.parameters);
  }
}

/** Also ends a download that is under way. */
export const unload = (image) => image.removeAttribute("src");
