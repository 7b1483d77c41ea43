// Signing in: by the token in the address, or by asking for it. The token itself is not kept.

import { $ } from "./dom.js";

// Unlike cookies, storage belongs to one port. The API needs this as well as its cookie.
const STORED = `pixmill-session ${location.pathname}`;
const dialog = $("#sign-in");

export const session = () => localStorage.getItem(STORED) ?? "none";

export const askForToken = () => dialog.open || dialog.showModal();

export const stopAskingForToken = () => dialog.close();

/** Takes the token out of `#token=…` or `//name:token@`, so that a shared link never has it. */
export async function signInByAddress() {
  const { password } = new URL(document.URL);
  const given = /^#token=(.+)/.exec(location.hash)?.[1] ?? password;
  if (!given) return;
  const clean = location.origin + location.pathname + location.search;
  if (!password) history.replaceState(history.state, "", clean);
  await signIn(unescape(given));
  // Browsers allow no relative request from an address with a password.
  if (password) await new Promise(() => location.replace(clean));
}

dialog.onsubmit = (event) => {
  event.preventDefault();
  signIn(event.target.token.value.trim());
};

/** The page is not loaded again, so uploads go on from where they were. */
async function signIn(token) {
  const address = new URL(`api/session?session=${session()}`, location.origin + location.pathname);
  const reply = await fetch(address, {
    method: "POST",
    headers: { Authorization: `Bearer ${token.replace(/[^!-~]/g, "?")}` },
    signal: AbortSignal.timeout(20_000),
  }).catch(() => null);
  const error = $("#sign-in .error");
  if (reply?.ok) {
    localStorage.setItem(STORED, (await reply.json()).session);
    error.textContent = $("#sign-in input").value = "";
    dialog.close();
  } else if (reply?.status === 401) error.textContent = "That is not the token.";
  else error.textContent = `Cannot reach Pixmill (${reply?.status ?? "no reply"}).`;
}
