// Form fields. Those of a view keep their values in the address, so a filtered view can be bookmarked.

import { withQuery } from "./api.js";
import { el } from "./dom.js";
import { button } from "./parts.js";

const TYPING_PAUSE_MS = 250;
const RANGES = { hour: "Hour", day: "Day", week: "Week", month: "Month", year: "Year" };
let fieldsMade = 0;

export function field(label, input) {
  input.id = `field-${++fieldsMade}`;
  return el("div.field", el("label", { for: input.id }, label), input);
}

export class Filters {
  onChange = () => {};

  constructor({ query, signal }, defaults) {
    this.signal = signal;
    this.defaults = defaults;
    this.values = Object.fromEntries(Object.entries(defaults).map(([name, value]) => [name, query.get(name) ?? value]));
  }

  set(changes) {
    if (this.signal.aborted) return;
    Object.assign(this.values, changes);
    const chosen = Object.entries(this.values).filter(([name, value]) => value !== this.defaults[name]);
    history.replaceState(null, "", withQuery(location.hash.split("?")[0], Object.fromEntries(chosen)));
    this.onChange();
  }

  search(placeholder) {
    let timer;
    const input = el("input", { type: "search", placeholder, maxlength: 255, value: this.values.search, spellcheck: "false" });
    input.oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.set({ search: input.value.trim() }), TYPING_PAUSE_MS);
    };
    return field("Search", input);
  }

  /** Choices are [value, label]. */
  select(name, label, choices) {
    if (!choices.some(([value]) => value === this.values[name])) this.values[name] = this.defaults[name];
    const options = choices.map(([value, text]) => el("option", { value, selected: value === this.values[name] }, text));
    return field(label, el("select", { onchange: (event) => this.set({ [name]: event.target.value }) }, options));
  }

  date(name, label) {
    const onchange = (event) => this.set({ [name]: event.target.value });
    return field(label, el("input", { type: "date", value: this.values[name], max: "2099-12-31", onchange }));
  }

  /** A site with one cluster has nothing to choose. */
  cluster({ clusters }) {
    const select = this.select("cluster", "Cluster", [["", "All"], ...clusters.map(({ name }) => [name, name])]);
    return clusters.length > 1 && select;
  }

  range() {
    if (!Object.hasOwn(RANGES, this.values.range)) this.values.range = this.defaults.range;
    const mark = () => buttons.forEach((own) => own.setAttribute("aria-pressed", own.value === this.values.range));
    const choose = (event) => {
      this.set({ range: event.target.value });
      mark();
    };
    const buttons = Object.entries(RANGES).map(([value, label]) => button(label, choose, { value }));
    mark();
    return el("div.row", { role: "group", "aria-label": "Range" }, buttons);
  }
}
