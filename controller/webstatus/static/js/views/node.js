// One node: why it is in its state, and its past.

import { withQuery } from "../api.js";
import { chart } from "../chart.js";
import { el, prose, show } from "../dom.js";
import { Filters } from "../fields.js";
import * as format from "../format.js";
import { panel } from "../live.js";
import { nodeButtons } from "../orders.js";
import { card, empty, eventTable, facts, heading, note, STATES, stateLabel, table } from "../parts.js";

const LISTED = 8;
const MOST_LISTED_STAYS = 100;
const LONGEST_BRIDGE_S = 3600;
const SENSOR_COLOURS = ["blue", "amber", "green", "violet", "grey"];
const SENSOR_DASHES = [undefined, [6, 4], [2, 3]];

function present(node) {
  const learned = Object.entries(node.learned_watts).map(([state, watts]) => `${state} ${format.watts(watts)}`);
  const source = { measured: "measured", default: "a mere default" }[node.watts_source] ?? `estimated from ${node.watts_source} watts`;
  const why = card("State", el(
    "div.stack.close",
    el("p.figure", stateLabel(node.state)),
    el("p", prose(node.reason)),
    node.meter_problem && el("p.notice.warn", "Its meter: ", node.meter_problem),
    facts([
      ["Cluster", node.cluster],
      ["Group", node.group],
      ["Standing order", node.order],
      ["Maintenance", node.maintenance],
      ["Lent to", node.lent_to],
    ]),
  ));
  const readings = card("Now", facts([
    ["Slots used", `${node.slots_used} of ${node.slots}`],
    ["Power", node.watts_source ? `${format.watts(node.watts)}, ${source}` : "not known"],
    ["Learned watts", learned.join(", ") || null],
    ["Hottest sensor", format.celsius(node.max_celsius)],
    ["Slowest fan", format.rpm(node.min_rpm)],
    ["Boot time", node.boot_s == null ? "not measured yet" : format.duration(node.boot_s)],
    ["Wake proven", node.proven ? "yes" : "not yet"],
  ]));
  return el("div.halves", why, readings);
}

function timeline({ timeline: stays, start_s: startS, end_s: endS, is_cut: isCut }) {
  if (!stays.length) return empty("Nothing was recorded in this range.");
  const share = (seconds) => `${((100 * seconds) / (endS - startS)).toFixed(3)}%`;
  const within = (stay) => Math.min(stay.end_s, endS) - Math.max(stay.start_s, startS);
  const piece = (stay) => el(`span.${stay.state}`, {
    "data-key": stay.start_s,
    title: `${stay.state} from ${format.minute(stay.start_s)}, for ${format.duration(stay.end_s - stay.start_s)}`,
    style: { left: share(Math.max(stay.start_s - startS, 0)), width: share(within(stay)) },
  });
  const total = (state) => {
    const seconds = stays.reduce((sum, stay) => sum + (stay.state === state ? within(stay) : 0), 0);
    return seconds > 0 && el("span", stateLabel(state), el("span.quiet", ` ${format.duration(seconds)}`));
  };
  const columns = [
    ["From", (stay) => format.second(stay.start_s), "tight"],
    ["State", (stay) => [stateLabel(stay.state), stay.unconfirmed && " (unconfirmed)"]],
    ["For", (stay) => format.duration(stay.end_s - stay.start_s), "number"],
  ];
  const latest = table(columns, stays.slice(-MOST_LISTED_STAYS).reverse(), { key: (stay) => stay.start_s });
  return el(
    "div.stack.close",
    el("div.timeline", { role: "img", "aria-label": "States over time; their totals follow" }, stays.map(piece)),
    el("p.row.apart.quiet.small", el("span", format.fullTime(startS)), el("span", "now")),
    el("p.row.tally", STATES.map(total)),
    isCut && note("The range holds more than can be listed, so its oldest part is left out."),
    el("details.small", el("summary", "Latest changes"), latest),
  );
}

function boots(listed) {
  if (!listed.length) return empty("No boot in this range.");
  const columns = [
    ["Began", (boot) => format.second(boot.start_s), "tight"],
    ["Then", (boot) => stateLabel(boot.then)],
    ["Took", (boot) => format.duration(boot.seconds), "number"],
  ];
  return [
    table(columns, listed.slice(-LISTED).reverse(), { key: (boot) => boot.start_s }),
    listed.length > LISTED && note(`The latest ${LISTED} of ${format.number(listed.length)}.`),
  ];
}

/** Sensors are read less often than a chart has points. uPlot draws across `undefined`, and leaves `null` as a gap. */
function bridged(values, stepS) {
  const joined = [...values];
  let last = -Infinity;
  values.forEach((value, at) => {
    if (value == null) return;
    if ((at - last - 1) * stepS <= LONGEST_BRIDGE_S) joined.fill(undefined, last + 1, at);
    last = at;
  });
  return joined;
}

function sensorLines(history, unit, first = 0) {
  return history.sensors[unit].map(({ sensor, values: readings }, place) => {
    const [at, values] = [place + first, bridged(readings, history.step_s)];
    return { label: sensor, values, colour: SENSOR_COLOURS[at % SENSOR_COLOURS.length], dash: SENSOR_DASHES[at % SENSOR_DASHES.length] };
  });
}

function past(signal, path, filters) {
  const kinds = [["Power", format.watts], ["Temperatures", format.celsius], ["Fans", format.rpm]];
  const [power, heat, fans] = kinds.map(([name, write]) => chart(signal, { name, write, height: 170 }));
  const [states, booted] = [el("div"), el("div")];
  const cards = [card("Power", power.element), card("Temperatures", heat.element), card("Fans", fans.element), card("Boots", booted)];
  const draw = (history) => {
    show(states, timeline(history));
    show(booted, boots(history.boots));
    const counted = { label: "In the ledger", values: history.watts, colour: "blue", isFilled: true };
    power.draw(history.time_s, [counted, ...sensorLines(history, "watts", 1)]);
    heat.draw(history.time_s, sensorLines(history, "celsius"));
    fans.draw(history.time_s, sensorLines(history, "rpm"));
  };
  const body = el("div.stack", card("Timeline", states), el("div.halves", cards));
  const { element, refresh } = panel({ signal, path: () => withQuery(`${path}/history`, filters.values), everyS: 5, body, draw });
  filters.onChange = refresh;
  return element;
}

function logCard(signal, title, query, none) {
  const draw = ({ items }) => (items.length ? eventTable(items, { withNode: false }) : empty(none));
  const { element } = panel({ signal, path: () => withQuery("events", { ...query, limit: LISTED }), everyS: 5, draw });
  return card(title, element, el("a.small", { href: withQuery("#/events", query) }, `All ${title.toLowerCase()}`));
}

export function nodeView(context) {
  const { signal, name, mayControl } = context;
  const path = `nodes/${encodeURIComponent(name)}`;
  const filters = new Filters(context, { range: "day" });
  const [orders, rest] = [el("div"), el("div.stack")];

  // The rest waits until the name is known to be a node's, so a wrong one gets one message.
  function draw(node) {
    if (!rest.firstChild) {
      show(orders, mayControl && nodeButtons([node.name]));
      rest.append(
        el("div.row.apart", el("h2", "History"), filters.range()),
        past(signal, path, filters),
        logCard(signal, "Repairs", { node: name, kind: "repair" }, "No repair is on record."),
        logCard(signal, "Events", { node: name }, "No event is on record."),
      );
    }
    return present(node);
  }
  return [heading([el("a", { href: "#/nodes" }, "Nodes"), el("span.quiet", " / "), name], orders), panel({ signal, path: () => path, draw }).element, rest];
}
