// Keeps the keyboard's place when the element that has the focus is removed or hidden.

const isShown = (one) => one.isConnected && one.getClientRects().length > 0;

// What makes a redrawn link or button the same one.
const identity = (one) => one.dataset.identity ?? one.ariaLabel ?? one.href ?? one.textContent;

/** The focus goes to the element that took its place, or else to what held it. */
export function keepFocus() {
  let path = [];
  addEventListener("focusin", (event) => (path = event.composedPath()));
  addEventListener("pointerdown", () => (path = []));
  new MutationObserver(() => {
    const [last, ...around] = path;
    if (!last || isShown(last) || ![last, document.body].includes(document.activeElement)) return;
    const boxes = around.filter((one) => one.matches?.("[data-holds-focus]") && isShown(one));
    const box = boxes[0] ?? document.querySelector("main");
    const others = [...box.querySelectorAll("a, button")];
    const twin = others.find((one) => identity(one) === identity(last) && isShown(one));
    box.tabIndex = -1;
    (twin ?? box).focus({ preventScroll: true });
  }).observe(document.body, { childList: true, subtree: true, attributeFilter: ["hidden", "open"] });
}
