// One graph, or a group, a task or a command of it.

import { withQuery } from "../api.js";
import { commandLog } from "../command-log.js";
import { el, show } from "../dom.js";
import { Filters } from "../fields.js";
import * as format from "../format.js";
import { panel } from "../live.js";
import { card, empty, facts, heading, note, PAGE, pager, table } from "../parts.js";
import { mayReadLogs, steeringButtons } from "../steering.js";
import { doneShare, progress, standing, statusLabel, tally, titleLink, why, workHref } from "../work-parts.js";

const COMMAND_STATES = ["pending", "queued", "running", "done", "skipped", "error", "timeout", "canceled"];
const SWEEP_STATES = ["to do", "running", "done", "skipped", "failed"];
const INDENT_PX = 16;
const DEEPEST_INDENT = 8;

const stateOf = (command) => statusLabel(command.combination_state ?? command.state);
const indent = ({ depth }) => ({ paddingLeft: `${INDENT_PX * Math.min(depth - 1, DEEPEST_INDENT)}px` });
const NODE_COLUMNS = [
  ["Name", (node) => el(`span.branch.${node.type}`, { style: indent(node) }, titleLink(node), el("span.unseen", `, ${node.type} at level ${node.depth}`)), "title"],
  ["Status", standing, "tight"],
  ["Progress", progress, "gauge"],
  ["Commands", tally, "counts"],
  ["Why", (node) => node.type === "task" && why(node), "prose"],
];
const COMMAND_COLUMNS = [
  ["Name", titleLink, "title"],
  ["State", (own) => [stateOf(own), own.state === "running" && own.completion > 0 && ` ${doneShare(own.completion)}`], "tight"],
  ["Host", (own) => own.host, "name.named"],
  ["Took", (own) => own.seconds != null && format.duration(own.seconds), "number"],
  ["Why", why, "prose"],
];

function trail({ graph, path }, command) {
  const steps = [graph, ...path.slice(1), ...(command ? [command] : [])];
  const above = steps.slice(0, -1).map(({ id, name }) => el("a", { href: workHref(id) }, name));
  return [el("a", { href: "#/graphs" }, "Graphs"), ...above].map((link) => [link, el("span.quiet", " / ")]).concat(steps.at(-1).name);
}

function nodeCard(own) {
  const figures = [own.kind === "sweep" ? "Combinations" : "Commands", tally(own)];
  return card("Status", el("div.stack.close", el("p.figure", standing(own)), progress(own), el("p", why(own)), facts([figures, ...Object.entries(own.tags)])));
}

function commandCard(own) {
  return card("Status", el("div.stack.close", el("p.figure", stateOf(own)), el("p", why(own)), facts([
    ["Done", own.state === "running" ? doneShare(own.completion) : null],
    ["Job", own.job && `${own.job} on ${own.cluster}`],
    ["Host", own.host],
    ["Took", format.duration(own.seconds)],
    ["Exit status", own.exit_status],
    ["Failures", own.failures || null],
    ["Killed by the engine", own.kills ? format.count(own.kills, "time") : null],
  ])));
}

function graphCard(graph) {
  const saving = graph.window_saving_share ? `, ${format.percent(graph.window_saving_share)} below running at once` : "";
  const atOnce = graph.window_note && `it began at once, as ${graph.window_note}`;
  return card(`${graph.kind === "sweep" ? "Sweep" : "Graph"} ${graph.id}`, facts([
    ["User", graph.user],
    ["Pool", graph.pools.join(", ")],
    ["Share", graph.ended_epoch_s == null ? format.count(graph.share_slots, "slot") : null],
    ["Pilots", graph.pilots || null],
    ["Priority until", format.minute(graph.priority_until_epoch_s)],
    ["Submitted", format.minute(graph.submitted_epoch_s)],
    ["Deadline", graph.deadline_missed ? `${format.minute(graph.deadline_epoch_s)}, missed` : format.minute(graph.deadline_epoch_s)],
    ["Window", graph.window_epoch_s ? `from ${format.minute(graph.window_epoch_s)}${saving}` : atOnce],
    ["Ended", format.minute(graph.ended_epoch_s)],
  ]), graph.archived && el("span.tag", "archived"));
}

export function graphView(context) {
  const { signal, name, site: { session } } = context;
  const filters = new Filters(context, { state: "" });
  if (![...COMMAND_STATES, ...SWEEP_STATES].includes(filters.values.state)) filters.values.state = "";
  const [head, cards, controls, rest] = [el("div"), el("div.halves"), el("div.filters"), el("div")];
  const top = el("a", { href: "#/graphs" }, "Graphs");
  let offset = 0, log = null;

  function turnTo(place) {
    offset = place;
    refresh();
  }

  function drawList({ graph, node, nodes, commands, total }) {
    const [isSweep, { state }] = [graph.kind === "sweep", filters.values];
    if (!controls.firstChild) {
      const states = new Set([...(isSweep ? SWEEP_STATES : COMMAND_STATES), ...(state ? [state] : [])]);
      const choices = [["", node.type === "group" ? "The tree" : "All"], ...[...states].map((own) => [own, own])];
      controls.append(filters.select("state", "Show", choices));
    }
    const [rows, columns, noun] = nodes.length ? [nodes, NODE_COLUMNS, "part"] : [commands, COMMAND_COLUMNS, isSweep ? "combination" : "command"];
    if (!rows.length && offset) turnTo(0); // the list has shrunk
    const list = [pager({ offset, shown: rows.length, total, noun, turnTo }), table(columns, rows, { key: ({ id }) => id })];
    show(rest, el("div.card.stack", rows.length ? list : empty(state ? "None is in this state." : "It is empty.")));
  }

  function drawLog(graph, command) {
    if (!mayReadLogs(session, graph)) return show(rest, card("Log", note(`Only ${graph.user} may read it, signed in with their own token.`)));
    if (!command.logs) return show(rest, card("Log", note("It has not started.")));
    if (!log) {
      log = commandLog(signal, command);
      rest.replaceChildren(log.element);
    }
    log.update(command);
  }

  function draw(part) {
    const { graph, node } = part;
    const command = name.includes(".") && part.commands[0];
    show(head, heading(trail(part, command), steeringButtons(session, part, command)));
    show(cards, command ? commandCard(command) : nodeCard(node.id === graph.id ? graph : node), graphCard(graph));
    if (command) drawLog(graph, command);
    else drawList(part);
  }

  show(head, heading([top, el("span.quiet", " / "), name]));
  const path = () => withQuery(`graphs/${encodeURIComponent(name)}`, { ...filters.values, offset, limit: PAGE });
  const { element, refresh } = panel({ signal, path, draw, body: el("div.stack", cards, controls, rest) });
  filters.onChange = () => turnTo(0);
  return el("div.stack.work", head, element);
}
