// The pieces that views are made of.

import { el, prose } from "./dom.js";
import * as format from "./format.js";

export const PAGE = 100;
export const STATES = ["busy", "idle", "draining", "halting", "asleep", "waking", "held", "quarantined", "unknown"];

export const stateLabel = (state) => el(`span.state.${state}`, state);
export const nodeHref = (name) => `#/nodes/${encodeURIComponent(name)}`;
export const empty = (text) => el("p.empty", text);
export const noEvents = ({ withheld }) => (withheld.length ? "There is no event that you may see." : "Nothing has happened yet.");
export const note = (...text) => el("p.quiet.small", text);
export const button = (label, onclick, more = {}) => el("button", { type: "button", onclick, ...more }, label);
export const heading = (title, ...aside) => el("div.row.apart", el("h1", title), aside);
export const bullets = (texts) => el("ul.list", texts.map((text) => el("li", prose(text))));

export function card(title, body, aside) {
  return el("section.card", { "aria-label": title }, el("header.row.apart", el("h2", title), aside), body);
}

export function tile(title, figure, ...more) {
  const element = card(title, [el("p.figure", figure), more]);
  element.classList.add("tile");
  return element;
}

/** Parts are [amount, colour]. The figures always stand beside it, so it is only decoration. */
export function bar(parts, whole = parts.reduce((sum, [amount]) => sum + amount, 0)) {
  const width = (amount) => `${Math.min((100 * amount) / whole, 100).toFixed(1)}%`;
  const shown = parts.filter(([amount]) => amount > 0 && whole > 0);
  return el("div.bar", { "aria-hidden": "true" }, shown.map(([amount, colour]) => el(`span.${colour}`, { style: { width: width(amount) } })));
}

/** Pairs of a name and a value; those without a value are left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null && value !== format.NONE);
  return el("dl.facts", known.map(([name, value]) => el("div", el("dt", name), el("dd", value))));
}

/** A column is [title, cell(row), class]. A table that is `folding` turns its rows into lines on a phone. */
export function table(columns, rows, { key, folding = true } = {}) {
  const titles = columns.map(([title, , kind = ""]) => el(`th.${kind}`, { scope: "col" }, title));
  const cells = (row) => columns.map(([title, cell, kind = ""]) => el(`td.${kind}`, { "data-label": title }, cell(row)));
  const lines = rows.map((row) => el("tr", { "data-key": key?.(row) }, cells(row)));
  return el("div.scroll", el(folding ? "table.folding" : "table", el("thead", el("tr", titles)), el("tbody", lines)));
}

export function eventTable(events, { withNode = true } = {}) {
  const place = (event) => (event.node ? el("a", { href: nodeHref(event.node) }, event.node) : event.cluster);
  const columns = [
    ["Time", (event) => el("span.quiet", { title: format.fullTime(event.time_s) }, format.second(event.time_s)), "tight.steady"],
    withNode && ["Where", place, "name.steady"],
    ["Event", (event) => (event.is_trouble ? el("span.tag.bad", `! ${event.action}`) : event.action), "tight.steady"],
    ["Why", (event) => prose(event.reason), "prose"],
  ];
  return table(columns.filter(Boolean), events, { key: (event) => event.id });
}

/** The line above a list: which part of it this is, and the way to the others. */
export function pager({ offset, shown, total, noun, turnTo }) {
  const pages = total > PAGE && el(
    "div.row",
    button("Previous", () => turnTo(Math.max(offset - PAGE, 0)), { disabled: !offset }),
    button("Next", () => turnTo(offset + PAGE), { disabled: offset + PAGE >= total }),
  );
  const place = pages && `${format.number(offset + 1)} to ${format.number(offset + shown)} of `;
  return el("div.row.apart", el("h2", place, format.count(total, noun)), pages);
}
