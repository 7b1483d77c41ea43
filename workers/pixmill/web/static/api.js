// Calls to the HTTP API.

import { askForToken, session } from "./session.js";

const SECONDS = 20;
// Trouble with Pixmill or its servers, and not with the request: it may work later.
const TRANSIENT = [401, 503, 504];

/** A list gives a parameter several times, and an empty value leaves it out. */
export function query(parameters) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) =>
    [value]
      .flat()
      .filter(Boolean)
      .map((one) => [name, one]),
  );
  return new URLSearchParams(pairs).toString();
}

export const url = (path, parameters = {}) =>
  `api/${path}?${query({ ...parameters, session: session() })}`;

/** Its errors have `isTransient`, and either a `status` or `isTimeout`. */
export async function call(path, parameters, { seconds = SECONDS, ...options } = {}) {
  const signal = AbortSignal.timeout(Math.round(seconds * 1000));
  let reply, text;
  try {
    reply = await fetch(url(path, parameters), { ...options, signal });
    text = await reply.text();
  } catch {
    const message = signal.aborted ? "Pixmill did not answer in time." : "Cannot reach Pixmill.";
    throw Object.assign(new Error(message), { isTransient: true, isTimeout: signal.aborted });
  }
  if (reply.ok) return JSON.parse(text);
  const { status } = reply;
  if (status === 401) askForToken();
  const reason = status === 401 ? "You are not signed in." : detail(text);
  throw Object.assign(new Error(reason ?? `Pixmill answers ${status}.`), {
    status,
    // A proxy answers 502 while Pixmill restarts. Pixmill's own 502 has a reason.
    isTransient: TRANSIENT.includes(status) || (status === 502 && !reason),
  });
}

export const post = (path, value = {}) =>
  call(
    path,
    {},
    {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(value),
    },
  );

/** Allows a minute, plus the time that the file takes at 10 kB a second. */
export const upload = (file, parameters) =>
  call("images", parameters, { method: "POST", body: file, seconds: 60 + file.size / 10_000 });

function detail(text) {
  try {
    const { detail } = JSON.parse(text);
    return Array.isArray(detail) ? detail[0].msg : detail;
  } catch {
    return undefined;
  }
}
