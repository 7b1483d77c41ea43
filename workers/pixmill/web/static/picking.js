// Files and folders that are dropped on the page, or chosen.

import { $ } from "./dom.js";

/** `add` gets a list of `{key, file}`, with an `error` in place of a file that cannot be read. */
export function onFiles(add) {
  for (const name of ["files", "folder"]) {
    $(`#add-${name}`).onclick = () => $(`#${name}`).click();
    $(`#${name}`).onchange = ({ target }) => {
      add([...target.files].map((file) => ({ key: file.webkitRelativePath || file.name, file })));
      target.value = "";
    };
  }
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("#dropping").hidden = false;
  });
  addEventListener("dragleave", (event) => ($("#dropping").hidden = !event.relatedTarget));
  addEventListener("drop", async (event) => {
    $("#dropping").hidden = true;
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    add(await dropped(event.dataTransfer));
  });
}

async function dropped(transfer) {
  // The browser forgets these once the event is over.
  const items = [...transfer.items].map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const found = [];
  for (const [entry, file] of items) {
    if (entry) await walk(entry, entry.name, found);
    else if (file) found.push({ key: file.name, file });
  }
  return found;
}

async function walk(entry, key, found) {
  try {
    if (entry.isFile)
      return found.push({ key, file: await new Promise((...ends) => entry.file(...ends)) });
    const reader = entry.createReader();
    // Each call gives only some of the folder.
    for (let some; (some = await new Promise((...ends) => reader.readEntries(...ends))).length; ) {
      for (const child of some) await walk(child, `${key}/${child.name}`, found);
    }
  } catch (error) {
    found.push({ key, error });
  }
}
