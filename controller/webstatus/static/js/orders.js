// An admin's orders: each is confirmed with its targets named, and its refusals are shown with their reasons.

import { ask } from "./api.js";
import { openDialog } from "./dialog.js";
import { el, prose, show } from "./dom.js";
import { field } from "./fields.js";
import { count, fold } from "./format.js";
import { refreshAll } from "./live.js";
import { bullets, button } from "./parts.js";

const ORDER_TIMEOUT_S = 40;
const NODE_ORDERS = {
  wake: ["Wake", "Sleeping nodes are switched on. A held node is skipped, unless it is the only one."],
  sleep: ["Sleep", "Idle nodes are switched off now. Vetoes still apply, and jobs still wake them."],
  hold: ["Hold", "A held node stays as it is: gridnap does not switch it until it is unheld."],
  unhold: ["Unhold", "gridnap takes charge again. This also ends a quarantine."],
};
const PAUSES = [
  { label: "Pause", gives: "sleeps", path: "pause", effect: "No more nodes are put to sleep. Jobs still wake them." },
  { label: "Pause all", gives: "all", path: "pause", all: true, effect: "No node is put to sleep or woken, so jobs may wait." },
  { label: "Resume", gives: null, path: "resume", effect: "gridnap sleeps and wakes nodes by itself again." },
];

export function nodeButtons(names) {
  const buttons = Object.entries(NODE_ORDERS).map(([path, [label, effect]]) => {
    const title = `${label} ${names.length === 1 ? names[0] : count(names.length, "node")}?`;
    function open() {
      const reason = path === "hold" ? el("input", { maxlength: 200, placeholder: "For whoever finds it held" }) : null;
      const body = () => ({ nodes: names, reason: reason?.value });
      confirmOrder({ title, label, effect, path, targets: fold(names), body, inputs: reason ? [["Reason", reason]] : [] });
    }
    return button(label, open, { disabled: !names.length });
  });
  return el("div.row", { role: "group", "aria-label": "Orders" }, buttons);
}

export function pauseButtons({ name, pause }) {
  const buttons = PAUSES.filter(({ gives }) => gives !== pause).map(({ label, path, all, effect }) => {
    const order = { title: `${label} on this cluster?`, label, effect, path, targets: name, body: () => ({ cluster: name, all }) };
    return button(label, () => confirmOrder(order));
  });
  return el("div.row", buttons);
}

function outcome({ accepted, refused }) {
  const byReason = new Map();
  for (const [name, reason] of Object.entries(refused)) {
    if (!byReason.has(reason)) byReason.set(reason, []);
    byReason.get(reason).push(name);
  }
  const refusals = [...byReason].map(([reason, names]) => `${fold(names)}: ${reason}`);
  const heading = [...byReason.keys()].every((reason) => reason.startsWith("skipped")) ? "Skipped" : "Refused";
  return [
    (accepted.length > 0 || !refusals.length) && el("p.notice.good", el("strong", "Accepted"), accepted.length > 0 && `: ${fold(accepted)}`),
    refusals.length > 0 && el("div.notice.warn", el("strong", heading), bullets(refusals)),
  ];
}

/** `inputs` are [label, element]; `body()` may read them. `describe(answer)` says what came of it. */
export function confirmOrder({ title, label, effect, path, targets, body, inputs = [], describe = outcome, dismissal = "Cancel" }) {
  const result = el("div.stack.close", { role: "alert" });
  const close = button(dismissal, () => dialog.close());
  const submit = el("button.primary", label);

  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    try {
      show(result, describe(await ask(path, { body: body(), timeoutS: ORDER_TIMEOUT_S })));
      submit.hidden = true;
      for (const [, input] of inputs) input.disabled = true;
      close.textContent = "Close";
      refreshAll();
    } catch (error) {
      const isRefused = error.status >= 400 && error.status < 500;
      const verdict = isRefused ? "Refused: " : "Not confirmed; see the event log before you try again: ";
      show(result, el("p.notice.bad", el("strong", verdict), prose(error.message)));
      submit.disabled = false;
    }
    close.focus();
  }

  const parts = [targets && el("p.targets", targets), el("p.quiet", effect), inputs.map((own) => field(...own)), result];
  const dialog = openDialog(title, el("form.stack", { onsubmit }, parts, el("div.row.end", close, submit)));
}
