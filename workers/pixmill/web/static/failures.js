// The view of failures, where an image is retried or replaced and the result is told.

import { call, post, upload } from "./api.js";
import { $, count, element, fill, notice } from "./dom.js";
import { list } from "./list.js";
import { whenHealthy } from "./status.js";
import { imageLink } from "./tile.js";

// "Retry all" tells the result of this many.
const FOLLOWED = 500;
const RESULTS = { done: "worked", failed: "failed again", pending: "to go", other: "gone" };

export const failures = list("failures", {
  size: 100,
  items: "failures",
  empty: () => notice("Nothing has failed"),
  heading: ({ total }) =>
    element(
      "div",
      { className: "line card" },
      element("h2", {}, `${count(total, "image")} failed`),
      element("button", { onclick: () => attempt(retryAll) }, "Retry all"),
    ),
  row: ({ key, code, message, damaged }) =>
    element(
      "div",
      { className: "line card" },
      element("div", {}, imageLink(key, {}, key), element("p", {}, `${code}: ${message}`)),
      damaged && button("Replace…", `Replace ${key}`, () => choose(key)),
      button("Retry", `Retry ${key}`, () => attempt((say) => retry(key, say))),
    ),
});

const button = (text, ariaLabel, onclick) => element("button", { ariaLabel, onclick }, text);

/** Runs `action` with a function that writes its line. Lines that are final make way for it. */
async function attempt(action) {
  for (const old of document.querySelectorAll("#attempts .final")) old.remove();
  const line = $("#attempts").appendChild(element("p", { className: "card" }, "Asking…"));
  try {
    await action((text) => fill(line, text));
  } catch (error) {
    fill(line, element("span", { className: "error" }, `That did not work. ${error.message}`));
  }
  line.classList.add("final");
}

async function retry(key, say) {
  await post("retry", { keys: [key] });
  await followOne(key, `Retried ${key}`, say);
}

async function retryAll(say) {
  const keys = (await call("failures", { limit: FOLLOWED })).failures.map((one) => one.key);
  const { queued } = await post("retry");
  const some = queued > keys.length ? `. Of the first ${keys.length}` : "";
  await follow(keys, (results) => {
    const parts = Object.entries(RESULTS)
      .map(([name, words]) => [results.filter((one) => one === name).length, words])
      .filter(([number]) => number);
    say(`Retried ${count(queued, "image")}${some}: ${parts.map((p) => p.join(" ")).join(", ")}.`);
  });
}

function choose(key) {
  const input = $("#replacement");
  input.onchange = () => {
    const [file] = input.files;
    input.value = "";
    if (!file) return;
    const question = `Replace ${key} in the bucket with ${file.name}? This cannot be undone.`;
    if (confirm(question)) attempt((say) => replace(key, file, say));
  };
  input.click();
}

async function replace(key, file, say) {
  say(`Sending ${file.name}…`);
  const sent = await upload(file, { key, replace: "1" });
  if (sent.action === "replaced") await followOne(key, `Replaced ${key}`, say);
  else if (sent.key === key) say(`${file.name} has the same bytes as ${key}. Choose a good copy.`);
  else say(`${key} has changed meanwhile, so ${file.name} is ${sent.key}.`);
}

function followOne(key, deed, say) {
  const words = { ...RESULTS, pending: "is waiting for a worker", other: "is gone" };
  return follow([key], ([result]) => say(`${deed}: it ${words[result]}.`));
}

/** Calls `tell` with each key's result, every second until none is pending. */
async function follow(keys, tell) {
  tell(keys.map(() => "pending"));
  failures.reload();
  for (let results; !results || results.includes("pending"); ) {
    await whenHealthy();
    const reply = await post("states", { keys }).catch(() => null);
    if (!reply) continue;
    const states = new Map(Object.entries(reply));
    tell((results = keys.map((key) => resultOf(states.get(key)?.state))));
  }
  failures.reload();
}

function resultOf(state) {
  if (["waiting", "held", "cancelled"].includes(state)) return "pending";
  return state in RESULTS ? state : "other";
}
