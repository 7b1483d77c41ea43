// Signing in: by the token in the address, or by asking for it. The token itself is not kept.

import { $ } from "./dom.js";

// Unlike cookies, storage belongs to one port. The API needs this as well as its cookie.
const STORED = `pixmill-session ${location.pathname}`;

export const session = () => localStorage.getItem(STORED) ?? "none";

/** Takes the token out of `#token=…` or `//name:token@`, so that a shared link never has it. */
export async function signInByAddress() {
  const given = /^#token=(.+)/.exec(location.hash)?.[1] ?? new URL(document.URL).password;
  if (!given) return;
  const clean = location.origin + location.pathname + location.search;
  const hasPassword = !!new URL(document.URL).password;
  if (!hasPassword) history.replaceState(history.state, "", clean);
  const problem = await signIn(unescape(given));
  // Browsers allow no relative request from an address with a password.
  if (hasPassword) await new Promise(() => location.replace(clean));
  if (!problem && $("#sign-in").open) location.reload();
}

export function askForToken() {
  const dialog = $("#sign-in");
  if (dialog.open) return;
  dialog.showModal();
  dialog.onsubmit = async (event) => {
    event.preventDefault();
    if (!(await signIn(event.target.token.value.trim()))) location.reload();
  };
}

/** Returns what went wrong, if anything, and puts it on the form. */
async function signIn(token) {
  const headers = { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` };
  const address = new URL(`api/session?session=${session()}`, location.origin + location.pathname);
  const reply = await fetch(address, { method: "POST", headers }).catch(() => null);
  let problem = "";
  if (reply?.ok) localStorage.setItem(STORED, (await reply.json()).session);
  else if (reply?.status === 401) problem = "That is not the token.";
  else problem = `Cannot reach Pixmill (${reply?.status ?? "no reply"}).`;
  return ($("#sign-in .error").textContent = problem);
}
