// The pieces that the views of submitted work share.

import { el, prose } from "./dom.js";
import * as format from "./format.js";
import { bar } from "./parts.js";

const COUNTED = ["done", "skipped", "running", "queued", "pending", "to do", "failed", "error", "timeout", "canceled"];
const GLYPHS = new Map(Object.entries({
  busy: ["running"],
  idle: ["ready", "queued"],
  held: ["paused"],
  draining: ["stuck"],
  quarantined: ["error", "timeout", "failed"],
  finished: ["done", "succeeded"],
  waiting: ["blocked", "pending", "to do"],
  dropped: ["canceled"],
  passed: ["skipped"],
}).flatMap(([glyph, words]) => words.map((word) => [word, glyph])));

export const workHref = (id) => `#/graphs/${id}`;
export const statusLabel = (word) => el(`span.state.${GLYPHS.get(word) ?? "unknown"}`, word);
export const standing = (own) => statusLabel(own.outcome ?? own.status);
export const why = (own) => own.outcome !== "succeeded" && own.reason && prose(own.reason);
export const titleLink = (own) => el("a", { href: workHref(own.id) }, el("span.quiet", `${own.id} `), own.name);

export function tally({ counts, combinations, outcome }) {
  const word = (state) => (outcome === "succeeded" && state === "pending" ? "not needed" : state);
  const own = combinations ?? counts;
  const parts = COUNTED.filter((state) => own[state]).map((state) => el("span.tight", `${format.number(own[state])} ${word(state)}`));
  return parts.length ? parts.map((part, at) => [at > 0 && ", ", part]) : "no commands";
}

/** Rounded down, so that 100% means all. */
export const doneShare = (completion) => `${Math.floor(100 * completion + 1e-9)}%`;

export function progress({ counts, completion, total, outcome }) {
  const parts = [[counts.done + counts.skipped, "green"], [counts.running, "blue.unfinished"], [counts.queued, "amber.unfinished"], [counts.error + counts.timeout, "red"], [counts.canceled, "grey"]];
  return el("div.progress", bar(parts, total), el("span", doneShare(outcome === "succeeded" ? 1 : completion), el("span.unseen", " done")));
}
