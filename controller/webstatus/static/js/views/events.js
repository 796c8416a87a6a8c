// The event log, the newest first.

import { withQuery } from "../api.js";
import { el } from "../dom.js";
import { Filters } from "../fields.js";
import { panel } from "../live.js";
import { button, empty, eventTable, heading, noEvents } from "../parts.js";

const PAGE = 50;
const KINDS = [["", "All"], ["trouble", "Trouble"], ["order", "Orders"], ["power", "Sleeps and wakes"], ["repair", "Repairs"]];

export function eventsView(context) {
  const { signal, site } = context;
  const filters = new Filters(context, { search: "", kind: "", cluster: "", node: "" });
  const { node } = filters.values;
  const controls = el("div.filters", filters.search("Node, event, reason or person"), filters.select("kind", "Kind", KINDS), filters.cluster(site.overview));
  let pageStarts = []; // the id that each page after the first lies before

  function turnTo(starts) {
    pageStarts = starts;
    refresh();
    scrollTo(0, 0);
  }

  function draw({ items, next }) {
    if (!items.length) return empty(Object.values(filters.values).some(Boolean) ? "No event matches." : noEvents(site.overview));
    const starts = pageStarts;
    const pages = el(
      "div.row.end",
      button("Newer", () => turnTo(starts.slice(0, -1)), { disabled: !starts.length }),
      button("Older", () => turnTo([...starts, items.at(-1).id]), { disabled: !next }),
    );
    return [eventTable(items), (next || starts.length > 0) && pages];
  }

  const path = () => withQuery("events", { ...filters.values, before: pageStarts.at(-1), limit: PAGE });
  const { element, refresh } = panel({ signal, path, everyS: 3, draw });
  filters.onChange = () => turnTo([]);
  const title = node ? heading(`Events of ${node}`, el("a", { href: "#/events" }, "All nodes")) : heading("Events");
  return [title, controls, el("div.card", element)];
}
