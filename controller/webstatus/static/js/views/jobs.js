// Waiting work, each job with its verdict.

import { withQuery } from "../api.js";
import { el, prose } from "../dom.js";
import { Filters } from "../fields.js";
import * as format from "../format.js";
import { panel } from "../live.js";
import { empty, heading, PAGE, pager, table } from "../parts.js";

export function jobsView(context) {
  const { signal, site } = context;
  const filters = new Filters(context, { search: "", cluster: "" });
  const controls = el("div.filters", filters.search("Job, name or user"), filters.cluster(site.overview));
  let offset = 0;
  const waited = (job) => job.submitted_epoch_s == null ? null : site.overview.epoch_s - job.submitted_epoch_s;
  const columns = [
    ["Job", (job) => [el("strong", job.id), " ", el("span.quiet", job.name)], "name"],
    ["User", (job) => job.user, "name"],
    site.overview.clusters.length > 1 && ["Cluster", (job) => job.cluster, "name"],
    ["Queue", (job) => job.pool, "name.named"],
    ["Slots", (job) => format.number(job.slots), "number"],
    ["Tasks", (job) => format.number(job.waiting_tasks), "number"],
    ["Age", (job) => format.duration(waited(job)), "number"],
    ["Verdict", (job) => prose(job.reason), "prose"],
  ].filter(Boolean);

  function turnTo(place) {
    offset = place;
    refresh();
  }

  function draw({ items, total }) {
    if (!items.length && offset) turnTo(0); // the queue has shrunk
    const none = site.overview.withheld.length ? "No job that you may see is waiting." : "No job is waiting.";
    if (!items.length) return empty(filters.values.search ? "No waiting job matches." : none);
    return [
      pager({ offset, shown: items.length, total, noun: "job", turnTo }),
      table(columns, items, { key: (job) => `${job.cluster} ${job.id}` }),
    ];
  }

  const { element, refresh } = panel({ signal, path: () => withQuery("jobs", { ...filters.values, offset, limit: PAGE }), draw });
  filters.onChange = () => turnTo(0);
  return [heading("Waiting jobs"), controls, el("div.of-engine", el("div.card", element))];
}
