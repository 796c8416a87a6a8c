// A modal dialog. The browser keeps the focus inside it, and gives it back afterwards.

import { el } from "./dom.js";

export function openDialog(title, content) {
  const dialog = el("dialog", { "aria-label": title }, el("div.stack", el("h2", title), content));
  dialog.addEventListener("close", () => dialog.remove());
  addEventListener("hashchange", () => dialog.close(), { once: true });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
