// Submitted graphs and sweeps, and what they share.

import { withQuery } from "../api.js";
import { el, prose, show } from "../dom.js";
import { Filters } from "../fields.js";
import * as format from "../format.js";
import { panel } from "../live.js";
import { bar, button, card, empty, facts, heading, note, PAGE, pager, table } from "../parts.js";
import { askPriority } from "../steering.js";
import { progress, standing, tally, titleLink, why } from "../work-parts.js";

const GRAPH_COLUMNS = [
  ["Name", (graph) => [titleLink(graph), tags(graph)], "title"],
  ["User", (graph) => graph.user, "name"],
  ["Status", standing, "tight"],
  ["Progress", progress, "gauge"],
  ["Commands", tally, "counts"],
  ["Why", why, "prose"],
];
const USER_COLUMNS = [
  ["User", ({ user }) => el("a", { href: withQuery("#/graphs", { search: user }) }, user), "title"],
  ["Graphs", ({ graphs }) => format.number(graphs), "number"],
  ["Progress", ({ counts }) => progressOfCounts(counts), "gauge"],
  ["Commands", tally, "counts"],
];

function tags(graph) {
  const words = [graph.kind === "sweep" && "sweep", graph.priority_until_epoch_s && !graph.archived && "priority", graph.deadline_missed && "missed its deadline", graph.archived && "archived"];
  return words.filter(Boolean).map((word) => [" ", el("span.tag", word)]);
}

function progressOfCounts(counts) {
  const total = Object.values(counts).reduce((sum, count) => sum + count, 0);
  return progress({ counts, total, completion: total ? (counts.done + counts.skipped) / total : 1 });
}

function pool({ name, cluster, queue, slots, slots_given: given, problem }) {
  return el(
    "div",
    facts([[`${name}, on ${cluster}${queue ? ` (${queue})` : ""}`, `${format.number(given)} of ${format.count(slots, "slot")}`]]),
    bar([[given, "blue"]], slots),
    problem && el("p.notice.warn", prose(problem)),
  );
}

function licence({ name, count, held, used_elsewhere: elsewhere }) {
  const use = `${format.number(held)} of ${format.number(count)} held${elsewhere == null ? "" : `, ${format.number(elsewhere)} elsewhere`}`;
  return el("div", facts([[name, use]]), bar([[held, "blue"], [elsewhere, "grey"]], count));
}

function shared({ pools, licences, priorities }, mayControl) {
  const given = priorities.map((own) => [own.subject, `until ${format.minute(own.until_epoch_s)}, by ${own.given_by}`]);
  return [
    card("Pools", pools.length ? pools.map(pool) : note("The settings name no pool.")),
    card("Licences", licences.length ? licences.map(licence) : note("None is counted.")),
    card("Priorities", given.length ? facts(given) : note("Nobody has priority."), mayControl && button("For a user", () => askPriority())),
  ];
}

export function graphsView(context) {
  const { signal, mayControl } = context;
  const filters = new Filters(context, { search: "", by: "", archived: "" });
  const search = filters.search("A user's whole name");
  search.querySelector("label").textContent = "User";
  const controls = el(
    "div.filters",
    search,
    filters.select("by", "List", [["", "By graph"], ["user", "By user"]]),
    filters.select("archived", "Archived", [["", "Hidden"], ["true", "Shown"]]),
  );
  const top = el("div.thirds");
  let offset = 0;

  function turnTo(place) {
    offset = place;
    refresh();
  }

  function draw(answer) {
    const { items, total, users } = answer;
    const none = empty(filters.values.search ? "This user has no graph here." : prose("No graph is here. `gridnap submit` hands one in."));
    show(top, shared(answer, mayControl));
    if (filters.values.by) return users.length ? [el("h2", format.count(users.length, "user")), table(USER_COLUMNS, users, { key: ({ user }) => user })] : none;
    if (!items.length && offset) turnTo(0); // the list has shrunk
    if (!items.length) return none;
    return [pager({ offset, shown: items.length, total, noun: "graph", turnTo }), table(GRAPH_COLUMNS, items, { key: ({ id }) => id })];
  }

  const path = () => withQuery("graphs", { user: filters.values.search, archived: filters.values.archived, offset, limit: PAGE });
  const { element, refresh } = panel({ signal, path, draw });
  filters.onChange = () => turnTo(0);
  return el("div.stack.work", heading("Graphs"), top, controls, el("div.card", element));
}
