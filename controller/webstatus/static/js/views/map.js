// The nodes by cluster and group.

import { ask, withQuery } from "../api.js";
import { el, prose, show } from "../dom.js";
import { Filters } from "../fields.js";
import { count, number } from "../format.js";
import { panel, poll } from "../live.js";
import { nodeGrid } from "../node-grid.js";
import { nodeButtons } from "../orders.js";
import { button, empty, heading, note, STATES, stateLabel } from "../parts.js";

const SEARCH_EVERY_S = 10;

async function namesFound(search, signal) {
  const names = new Set();
  for (let path = search && withQuery("nodes", { search, limit: 1000 }); path; ) {
    const page = await ask(path, { signal, timeoutS: 30 });
    page.items.forEach((node) => names.add(node.name));
    path = page.next;
  }
  return { search, names };
}

function narrowed(clusters, keeps) {
  const narrow = (group) => {
    const places = [...group.nodes.keys()].filter((at) => keeps(group.nodes[at], group.states[at]));
    return { name: group.name, nodes: places.map((at) => group.nodes[at]), states: places.map((at) => group.states[at]) };
  };
  return clusters
    .map(({ name, groups }) => ({ name, groups: groups.map(narrow).filter((group) => group.nodes.length) }))
    .filter((cluster) => cluster.groups.length);
}

const all = (clusters, key) => clusters.flatMap((cluster) => cluster.groups.flatMap((group) => group[key]));

export function mapView(context) {
  const { signal, mayControl, site } = context;
  const filters = new Filters(context, { search: "", cluster: "", state: "" });
  const controls = el("div.filters", filters.search("Name, reason or node[01-40]"), filters.cluster(site.overview));
  const chips = el("div.row.chips", { role: "group", "aria-label": "Filter by state" });
  const [summary, nothing, problem, readout] = [el("div.row.apart"), empty("No node matches."), el("div"), el("p.readout")];
  let map, pointed, found = { search: "" };
  const grid = nodeGrid((name) => {
    pointed = name;
    showReadout();
  });

  function showReadout() {
    const state = grid.stateOf(pointed);
    const hint = el("span.quiet.small", "Point at a node, or move with the arrow keys.");
    show(readout, state ? [el("strong", pointed), " ", stateLabel(state)] : hint);
  }

  function chip(state, nodes) {
    const isChosen = state === filters.values.state;
    const label = [state ? stateLabel(state) : "All", " ", el("span.quiet", number(nodes))];
    const more = { "aria-pressed": String(isChosen), "data-key": state, class: !nodes && !isChosen && state ? "vacant" : null };
    return button(label, () => filters.set({ state: isChosen ? "" : state }), more);
  }

  function draw() {
    if (!map) return;
    const { search, cluster, state } = filters.values;
    const clusters = map.clusters.filter(({ name }) => !cluster || name === cluster);
    const matching = found.search ? narrowed(clusters, (name) => found.names.has(name)) : clusters;
    const shown = state ? narrowed(matching, (_, own) => own === state) : matching;
    const [states, names] = [all(matching, "states"), all(shown, "nodes")];
    const isSettled = found.search === search; // until then an order would go to the last search's nodes
    show(chips, chip("", states.length), STATES.map((own) => chip(own, states.filter((other) => other === own).length)));
    const tally = isSettled ? `${number(names.length)} of ${count(all(map.clusters, "nodes").length, "node")} shown` : "Searching…";
    show(summary, el("p.quiet", tally), mayControl && el("div.row", note("For all that are shown:"), nodeButtons(isSettled ? names : [])));
    nothing.hidden = names.length > 0;
    grid.draw(shown);
    showReadout();
  }

  const searchAgain = poll({
    signal,
    everyS: SEARCH_EVERY_S,
    load: (own) => namesFound(filters.values.search, own),
    onError: (error) => show(problem, el("p.notice.warn.failure", "The search failed: ", prose(error.message))),
    onData(answer) {
      found = answer;
      show(problem);
      draw();
    },
  });
  filters.onChange = () => {
    if (found.search !== filters.values.search) searchAgain();
    draw();
  };
  const body = el("div.stack", chips, summary, nothing, el("div", grid.element, readout));
  const takeMap = (answer) => {
    map = answer;
    draw();
  };
  return [heading("Nodes"), controls, problem, panel({ signal, path: () => "map", body, draw: takeMap }).element];
}
