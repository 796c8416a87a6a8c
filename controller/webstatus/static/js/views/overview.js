// What is on, what it costs, what was saved, who waits, and what needs a person.

import { chart, POWER, powerLines } from "../chart.js";
import { el, prose, show } from "../dom.js";
import * as format from "../format.js";
import { panel } from "../live.js";
import { otherWarnings } from "../notices.js";
import { pauseButtons } from "../orders.js";
import { bar, bullets, card, empty, eventTable, facts, noEvents, note, STATES, stateLabel, table, tile } from "../parts.js";

const PERIODS = { today: "Today", last_30_days: "Last 30 days", all_time: "All time" };
const link = (href, text) => el("a.small", { href }, text);

function attention(warnings) {
  if (!warnings.length) return null;
  const title = warnings.length === 1 ? "1 thing needs you" : `${warnings.length} things need you`;
  return el("section.notice.warn", { "aria-label": "Warnings" }, el("h2", title), bullets(warnings));
}

function powerTile({ totals: { watts, always_on_watts: alwaysOn, measured_watts: measured } }) {
  const less = watts < alwaysOn * 0.995 && `${format.percent(1 - watts / alwaysOn)} below `;
  return tile(
    "Power now",
    format.watts(watts),
    bar([[watts, "blue"], [alwaysOn - watts, "green"]]),
    el("p", less || "Against ", `${format.watts(alwaysOn)} always on`),
    note(format.measuredShare(watts && measured / watts)),
  );
}

function nodesTile({ totals, clusters }) {
  const counts = STATES.map((state) => [state, clusters.reduce((sum, own) => sum + own.states[state], 0)]).filter(([, nodes]) => nodes);
  const whole = counts.reduce((sum, [, nodes]) => sum + nodes, 0);
  const closed = clusters.reduce((sum, own) => sum + own.closed_for_packing, 0);
  return tile(
    "Nodes on",
    [format.number(totals.machines_on), el("small", ` of ${format.number(whole)}`)],
    bar(counts.map(([state, nodes]) => [nodes, `of-state.${state}`])),
    el("p.row.small.tally", counts.map(([state, nodes]) =>
      el(`a.state.${state}`, { href: `#/nodes?state=${state}`, "data-key": state }, `${format.number(nodes)} ${state}`))),
    closed > 0 && note(`${format.count(closed, "node")} closed to new jobs in order to sleep sooner`),
  );
}

function costTile({ totals }, savings) {
  if (!savings) return tile("Cost now", format.NONE, note("It comes with the savings, below."));
  const { price_per_kwh: price, currency, today } = savings;
  const usedToday = el("p", `${today.used_money == null ? format.kwh(today.used_kwh) : format.money(today.used_money, currency)}${format.partialMark(today, "money")} so far today`);
  if (price == null) {
    const advice = today.has_price ? "The price file gives no figure for now." : "Set `price = 0.25` under `[energy]` to see money.";
    return tile("Cost now", "No price", usedToday, note(prose(advice)));
  }
  const perHour = [format.money((totals.watts / 1000) * price, currency), " ", el("small", "an hour")];
  return tile("Cost now", perHour, usedToday, note(`at ${format.number(price, 3)} ${currency} per kWh`));
}

function waitingTile({ totals, clusters }) {
  const { jobs_waiting_for_boots: ours, waiting_jobs: waiting } = totals;
  const longest = format.duration(Math.max(...clusters.map((own) => own.longest_wait_for_boots_s)));
  return tile(
    "Waiting for a boot",
    format.count(ours, "job"),
    el("p", ours ? `The longest for ${longest}` : "No job waits for a sleeping or closed node"),
    waiting > 0 && link("#/jobs", `${format.count(waiting, "job")} waiting in all`),
  );
}

function gapRemark(report, unit, rate) {
  const [used, saved] = format.unrated(report, unit);
  const mark = format.partialMark(report, unit);
  return (used || saved) && `${mark && "* "}No ${rate} covers ${format.kwh(used)} of the use and ${format.kwh(saved)} of the saving.`;
}

function savedPeriods(savings, isDryRun) {
  const period = ([key, title]) => {
    const report = savings[key];
    const worth = [
      report.saved_money != null && format.money(report.saved_money, savings.currency) + format.partialMark(report, "money"),
      report.saved_co2_kg != null && `${format.kg(report.saved_co2_kg)} CO₂${format.partialMark(report, "co2_kg")}`,
    ];
    const share = report.recovered_share > 0 && `${format.percent(report.recovered_share)} of idle energy; `;
    const figure = el(report.saved_kwh > 0 ? "p.figure.good" : "p.figure", format.kwh(report.saved_kwh));
    const parts = [el("h3", title), figure, el("p", worth.filter(Boolean).join(" · ")), note(share, `${format.kwh(report.used_kwh)} used`)];
    return el("div.period", { role: "group", "aria-label": title }, parts);
  };
  const whole = savings.all_time;
  const remarks = [
    `Savings are estimated against the same nodes left idle. Use is ${format.measuredShare(whole.measured_share)}.`,
    whole.uses_default_watts && "Some watts are mere defaults: set `watts` for each group.",
    whole.unconfirmed_saved_kwh > 0 && `${format.kwh(whole.unconfirmed_saved_kwh)} rests on unconfirmed sleeps.`,
    gapRemark(whole, "money", "price"),
    gapRemark(whole, "co2_kg", "carbon figure"),
    !whole.has_carbon && "Set `carbon` under `[energy]` to see CO₂.",
  ];
  return [
    isDryRun && el("p", "A dry run saves nothing. ", el("a", { href: "#/reports" }, "The report gives what it would have saved.")),
    el("div.thirds", Object.entries(PERIODS).map(period)),
    note(prose(remarks.filter(Boolean).join(" "))),
  ];
}

function slotsCard({ totals }) {
  const parts = [["Used", totals.slots_used, "blue"], ["Wasted: on, but empty", totals.slots_wasted, "amber"], ["Asleep", totals.slots_asleep, "green"]];
  if (totals.slots_other) parts.push(["Other: down or unknown", totals.slots_other, "grey"]);
  return card("Slots", [
    bar(parts.map(([, slots, colour]) => [slots, colour])),
    facts(parts.map(([name, slots, colour]) => [[el(`span.swatch.${colour}`), name], format.number(slots)])),
  ]);
}

function against(name, value, allowed, write) {
  const isOver = value > allowed;
  const figures = el("span", isOver && [el("span.tag.warn", "over"), " "], `${write(value)} of ${write(allowed)}`);
  return el("div", el("p.row.apart", el("span.quiet", name), figures), bar([[value, isOver ? "amber" : "blue"]], allowed));
}

function delayCard({ clusters }, savings) {
  const budget = (own) => own.delay_budget_s == null
    ? note(`${own.name} sleeps after a timeout, with no budget.`)
    : against(clusters.length > 1 ? own.name : "Recent mean", own.mean_boot_delay_s ?? 0, own.delay_budget_s, format.duration);
  const month = savings?.last_30_days;
  return card("Boot delay against its budget", [
    clusters.map(budget),
    month?.jobs > 0 && facts([
      ["Mean, 30 days", format.duration(month.mean_boot_delay_s)],
      ["95th percentile, 30 days", format.duration(month.p95_boot_delay_s)],
    ]),
  ]);
}

function limitsCard({ limits }) {
  const line = (limit) => {
    if (limit.allowed_watts != null) return against(limit.name, limit.watts, limit.allowed_watts, format.watts);
    const state = limit.tripped ? el("span.bad", `Tripped: ${limit.tripped}`) : limit.watts == null ? "Not tripped" : "No cap now";
    return facts([[limit.name, state]]);
  };
  return limits.length > 0 && card("Limits", limits.map(line));
}

function clustersCard({ clusters }, mayControl) {
  const mode = (own) => own.pause
    ? [el("span.tag.warn", own.pause === "all" ? "all paused" : "sleeps paused"), own.paused_by && ` by ${own.paused_by}`]
    : `${own.policy} policy`;
  const reading = (own) => el(own.blindness ? "span.bad" : "span", own.reading_age_s == null ? "never" : `${format.duration(Math.round(own.reading_age_s))} ago`);
  const columns = [
    ["Cluster", (own) => [own.name, el("span.quiet", ` ${own.engine}`)], "name"],
    ["Mode", mode],
    ["On", (own) => format.number(own.machines_on), "number"],
    ["Asleep", (own) => format.number(own.machines_asleep), "number"],
    clusters.some((own) => own.machines_other) && ["Other", (own) => format.number(own.machines_other), "number"],
    ["Power", (own) => format.watts(own.watts), "number"],
    ["Engine read", reading, "number"],
    mayControl && ["Orders", pauseButtons, "prose.orders"],
  ];
  return card("Clusters", table(columns.filter(Boolean), clusters, { key: (own) => own.name }));
}

export function overviewView({ signal, site, mayControl, onOverview }) {
  const [warnings, tiles, side, clusters] = [el("div"), el("div.tiles.of-engine"), el("div.stack.of-engine.side"), el("div")];
  let savings = null;

  function draw() {
    const { overview } = site;
    const fresh = saved.element.classList.contains("is-stale") ? null : savings; // only its own panel is marked as old
    const calm = el("p.calm", el("span.good", "✓ "), "Nothing needs you.");
    show(warnings, attention(otherWarnings(site)) ?? (!overview.clusters.some((own) => own.blindness) && calm));
    show(tiles, powerTile(overview), nodesTile(overview), costTile(overview, fresh), waitingTile(overview));
    show(side, slotsCard(overview), delayCard(overview, fresh), limitsCard(overview));
    show(clusters, clustersCard(overview, mayControl));
  }

  const saved = panel({
    signal,
    path: () => "savings",
    everyS: 5,
    draw(answer) {
      savings = answer;
      draw();
      return savedPeriods(savings, site.overview.dry_run);
    },
  });
  onOverview(draw);
  const power = chart(signal, { ...POWER, height: 228 });
  const drawPower = (series) => power.draw(series.time_s, powerLines(series));
  const lastDay = panel({ signal, path: () => "series?range=day", everyS: 10, body: power.element, draw: drawPower });
  const drawEvents = ({ items }) => (items.length ? eventTable(items) : empty(noEvents(site.overview)));
  const events = panel({ signal, path: () => "events?limit=6", everyS: 4, draw: drawEvents });
  return [
    el("h1.unseen", "Overview"),
    warnings,
    tiles,
    card("Saved", saved.element, link("#/reports", "Reports")),
    el("div.split", card("Power, last 24 hours", lastDay.element, link("#/charts", "Charts")), side),
    clusters,
    card("Latest events", events.element, link("#/events", "All events")),
  ];
}
