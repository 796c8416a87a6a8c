// What an owner or an admin may ask of submitted work. The daemon judges each request; this only spares the hopeless ones.

import { el, prose } from "./dom.js";
import * as format from "./format.js";
import { confirmOrder } from "./orders.js";
import { button } from "./parts.js";

const VERBS = {
  pause: ["Pause", "paused", "No more of its commands start. Those that run go on."],
  resume: ["Resume", "resumed", "Its commands may start again."],
  cancel: ["Cancel", "canceled", "What runs is killed, and what waits does not start."],
  retry: ["Retry", "queued again", "What has failed or was canceled runs again, with all its attempts."],
  skip: ["Skip", "skipped", "It counts as finished without having run. If it runs, it is killed."],
  archive: ["Archive", "archived", "It leaves the list, and can no longer be retried."],
};
const SPANS = [["1 hour", 3600], ["8 hours", 8 * 3600], ["1 day", 86400], ["1 week", 7 * 86400], ["End it now", 0]];

const owns = ({ token }, graph) => Boolean(token) && token.role !== "viewer" && token.owner === graph.user;
export const mayReadLogs = (session, graph) => owns(session, graph) || (session.may_control && session.token.owner === "root");

const isSilent = ({ reason }) => reason.includes("`gridnap jobs retry`");

function verbsOfCommand({ state, reason }) {
  const isOpen = ["pending", "queued", "running"].includes(state);
  return { cancel: isOpen, retry: isSilent({ reason }) || (!isOpen && state !== "done"), skip: !["done", "skipped"].includes(state) };
}

function verbsOfNode(graph, { id, counts, reason }) {
  const isOpen = counts.pending + counts.queued + counts.running > 0;
  const hasFailed = counts.error + counts.timeout + counts.canceled > 0;
  // A status does not tell whether some task beneath is paused, so both are offered.
  return { pause: isOpen, resume: isOpen, cancel: isOpen, retry: hasFailed || isSilent({ reason }), ...(id === graph.id && { archive: graph.ended_epoch_s != null }) };
}

export function steeringButtons(session, { graph, node }, command) {
  if (graph.archived || !(session.may_control || owns(session, graph))) return null;
  const [kind, { id, name }] = command ? ["command", command] : node.id === graph.id ? [graph.kind, graph] : [node.type, node];
  const buttons = Object.entries(command ? verbsOfCommand(command) : verbsOfNode(graph, node)).map(([verb, applies]) => {
    const [label, past, effect] = VERBS[verb];
    const order = {
      title: `${label} ${kind} ${id}?`,
      label: `${label} ${kind}`,
      dismissal: "Back",
      effect,
      targets: `${name}, of ${graph.user}`,
      path: `graphs/${id}/${verb}`,
      body: () => ({}),
      describe: ({ commands, note }) => el(`p.notice.${commands ? "good" : "warn"}`, prose(`${format.count(commands, "command")} ${past}. ${note}`.trim())),
    };
    return button(label, () => confirmOrder(order), { disabled: !applies });
  });
  const mayFavour = session.may_control && !command && node.id === graph.id && graph.ended_epoch_s == null;
  return el("div.row", { role: "group", "aria-label": "Controls" }, buttons, mayFavour && button("Priority", () => askPriority(graph)));
}

/** Without a graph, it asks for a user's name. */
export function askPriority(graph) {
  const user = el("input", { required: true, maxlength: 64, spellcheck: "false", autocapitalize: "none" });
  const span = el("select", SPANS.map(([label, value]) => el("option", { value }, label)));
  confirmOrder({
    title: `Give ${graph ? `${graph.kind} ${graph.id}` : "a user"} priority?`,
    label: "Set priority",
    effect: graph ? "It is served before other work." : "Their graphs and their ordinary jobs are served before other work.",
    targets: graph && `${graph.name}, of ${graph.user}`,
    path: "priority",
    inputs: [...(graph ? [] : [["User", user]]), ["For", span]],
    body: () => ({ subject: graph ? String(graph.id) : user.value.trim(), lasts_s: Number(span.value) }),
    describe: ({ subject, until_epoch_s: untilS }) => el("p.notice.good", `${subject} has ${untilS ? `priority until ${format.minute(untilS)}` : "no priority"}.`),
  });
}
