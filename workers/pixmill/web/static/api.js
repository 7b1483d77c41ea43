// Calls to the HTTP API.

import { askForToken, session } from "./session.js";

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

export async function call(path, parameters, options) {
  const reply = await fetch(url(path, parameters), options).catch(() => {
    throw new Error("Cannot reach Pixmill.");
  });
  if (reply.status === 401) askForToken();
  if (reply.ok) return reply.json();
  const { detail } = await reply.json().catch(() => ({}));
  const message = Array.isArray(detail) ? detail[0].msg : detail;
  throw Object.assign(new Error(message ?? `Pixmill answers ${reply.status}.`), {
    status: reply.status,
  });
}

export const post = (path, value) =>
  call(
    path,
    {},
    {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(value),
    },
  );
