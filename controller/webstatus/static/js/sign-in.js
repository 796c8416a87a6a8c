// The form that takes a token.

import { ask, keepToken } from "./api.js";
import { el, prose, show } from "./dom.js";
import { field } from "./fields.js";

const UNKNOWN = "This token is unknown, revoked or expired.";

export function signInForm(onSignedIn, cancel) {
  const input = el("input", { type: "password", required: true, autocomplete: "off", autofocus: true });
  const remember = el("input", { type: "checkbox" });
  const problem = el("div", { role: "alert" });

  async function onsubmit(event) {
    event.preventDefault();
    const secret = input.value.trim();
    try {
      const fitsHeader = /^[!-~]{1,500}$/.test(secret);
      if (!fitsHeader || !(await ask("session", { secret })).token) throw new Error(UNKNOWN);
    } catch (error) {
      show(problem, el("p.notice.bad", error.message));
      return;
    }
    keepToken(secret, remember.checked);
    onSignedIn();
  }

  return el(
    "form.stack",
    { onsubmit },
    el("p.quiet", prose("Run `gridnap token` on the daemon's host, and paste what it prints.")),
    field("Token", input),
    el("label.row", remember, "Remember it in this browser"),
    problem,
    el("div.row.end", cancel, el("button.primary", "Sign in")),
  );
}
