// Power, nodes and slots, from an hour to a year.

import { withQuery } from "../api.js";
import { chart, POWER, powerLines } from "../chart.js";
import { el, show } from "../dom.js";
import { Filters } from "../fields.js";
import * as format from "../format.js";
import { panel } from "../live.js";
import { card, heading, note } from "../parts.js";

const STACKED = "stacked upwards, in the legend's order";
const writeCount = (value) => format.number(value, Number.isInteger(value) ? 0 : 1);
const other = (values) => ({ label: "Other", values, colour: "grey", opacity: "66" });

export function chartsView(context) {
  const { signal, site } = context;
  const filters = new Filters(context, { range: "week", cluster: "" });
  const controls = el("div.filters", filters.range(), filters.cluster(site.overview));
  const power = chart(signal, { ...POWER, height: 260 });
  const [nodes, slots] = ["Nodes", "Slots"].map((name) => chart(signal, { name, write: writeCount, isStacked: true }));
  const step = note();

  function draw(series) {
    power.draw(series.time_s, powerLines(series));
    nodes.draw(series.time_s, [
      { label: "On", values: series.machines_on, colour: "blue", opacity: "e6" },
      { label: "Asleep", values: series.machines_asleep, colour: "green", opacity: "38" },
      other(series.machines_other),
    ]);
    slots.draw(series.time_s, [
      { label: "Used", values: series.slots_used, colour: "blue", opacity: "e6" },
      { label: "Wasted", values: series.slots_wasted, colour: "amber", opacity: "99" },
      { label: "Asleep", values: series.slots_asleep, colour: "green", opacity: "38" },
      other(series.slots_other),
    ]);
    show(step, `Each point is the mean of ${format.duration(series.step_s)}. A gap is time that was not recorded.`);
  }

  const body = el(
    "div.stack",
    card("Power", power.element, note("The band between the lines is the saving.")),
    el("div.halves", card("Nodes", nodes.element, note(STACKED)), card("Slots", slots.element, note(STACKED))),
    step,
  );
  const { element, refresh } = panel({ signal, path: () => withQuery("series", filters.values), everyS: 10, body, draw });
  filters.onChange = refresh;
  return [heading("Charts"), controls, element];
}
