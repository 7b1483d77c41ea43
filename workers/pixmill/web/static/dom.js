// Building elements. Text only ever goes in as text: nothing on this page sets innerHTML.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function isOnScreen(one) {
  const { top, bottom } = one.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

export const notice = (title, ...more) =>
  element("div", { className: "notice" }, ...noticeParts(title, ...more));

export const noticeParts = (title, ...more) => [
  element("h2", {}, title),
  ...more.filter(Boolean).map((part) => element("p", { className: "quiet" }, part)),
];

export const count = (number, noun) =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;

export function bytes(number) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return `${(number / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  const units = [
    ["days", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.max(1, Math.round(seconds / size))} ${unit}`;
}

/** Leaves `box` alone if it would look the same: the focus stays, and nothing is read out again. */
export function fill(box, ...children) {
  const draft = box.cloneNode();
  draft.append(...children.filter(Boolean));
  if (!draft.isEqualNode(box)) box.replaceChildren(...draft.childNodes);
}
