// A report for any period, to read here or to download.

import { ask, PATIENT_S, withQuery } from "../api.js";
import { el, prose, show } from "../dom.js";
import { Filters } from "../fields.js";
import * as format from "../format.js";
import { panel } from "../live.js";
import { bullets, button, card, facts, heading, note, table, tile } from "../parts.js";

const MOST_ROWS = 400;
const MOST_USERS = 10;
const PERIODS = [
  ["30-days", "Last 30 days"], ["today", "Today"], ["month", "This month"], ["last-month", "Last month"],
  ["year", "This year"], ["all", "All time"], ["dates", "Between dates"],
];
const GROUPINGS = { day: "Day", month: "Month", cluster: "Cluster", group: "Group", node: "Node" };
const DOWNLOADS = [["HTML", "html", "html"], ["CSV", "csv", "csv"], ["JSON", "json", "json"], ["Text", "text", "txt"]];

function daysAfter(date, days) {
  const moment = new Date(Date.parse(date) + days * 86400e3);
  return Number.isNaN(moment.getTime()) ? date : moment.toISOString().slice(0, 10); // the daemon names a bad date
}

/** The API leaves out the day that `until` names; the form includes its last day. */
function periodOf({ period, from, to }, today) {
  if (period === "all") return {};
  if (period === "dates") return { since: from, until: to && daysAfter(to, 1) };
  const month = today.slice(0, 7);
  if (period === "last-month") return { since: daysAfter(`${month}-01`, -1).slice(0, 7), until: month };
  return { since: { "30-days": daysAfter(today, -29), today, month, year: `${today.slice(0, 4)}-01` }[period] };
}

function save(blob, name) {
  const link = el("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60e3);
}

function dryRun({ dry_run: replay, currency }) {
  const figures = replay.saved_kwh != null && el(
    "div",
    el("p.figure", format.kwh(replay.saved_kwh), el("small", ` of ${format.kwh(replay.always_on_kwh)}`)),
    facts([
      ["Money", format.money(replay.saved_money, currency)],
      ["CO₂", format.kg(replay.saved_co2_kg)],
      ["Power cycles", format.number(replay.sleeps)],
      ["Mean boot delay", format.duration(replay.mean_boot_delay_s)],
      ["Replayed", `${format.count(replay.jobs, "job")} in ${format.duration(replay.watched_s)}`],
    ]),
  );
  return card("Would have saved", el("div.halves", figures, bullets(replay.method)), el("span.tag", "a replay of the dry run, not a real saving"));
}

function headline(report) {
  const money = (value) => format.money(value, report.currency);
  const rated = (title, key, write, setting) => report[`saved_${key}`] == null
    ? tile(title, format.NONE, note(prose(report[`has_${setting}`] ? `The ${setting} file gives no figure for this period.` : `Set \`${setting}\` under \`[energy]\`.`)))
    : tile(title, write(report[`saved_${key}`]) + format.partialMark(report, key), note(`${write(report[`used_${key}`])} for what was used`));
  return el(
    "div.tiles",
    tile("Energy saved", format.kwh(report.saved_kwh), note(`of ${format.kwh(report.always_on_kwh)} always on`)),
    rated("Money saved", "money", money, "price"),
    rated("CO₂ saved", "co2_kg", format.kg, "carbon"),
    tile("Mean boot delay", format.duration(report.mean_boot_delay_s), note(`over ${format.count(report.jobs, "job")}`)),
  );
}

function details(report) {
  const figures = facts([
    ["Energy used", format.kwh(report.used_kwh)],
    ["Share of it measured", format.percent(report.measured_share)],
    ["Idle energy recovered", format.percent(report.recovered_share)],
    [`Saved at a PUE of ${report.pue}`, format.kwh(report.facility_saved_kwh)],
    ["Power cycles", format.number(report.sleeps)],
    ["Jobs delayed", format.number(report.delayed_jobs)],
    ["Boot delay, 95th percentile", format.duration(report.p95_boot_delay_s)],
    ["Longest boot delay", format.duration(report.longest_boot_delay_s)],
    ["Not watched", `${format.number(report.uncovered_node_s / 3600, 2)} node-hours`],
  ]);
  const columns = [
    ["User", (user) => user.user, "name"],
    ["Jobs", (user) => format.number(user.jobs), "number"],
    ["Delayed", (user) => format.number(user.delayed_jobs), "number"],
    ["Worst", (user) => format.duration(user.longest_boot_delay_s), "number"],
  ];
  const users = report.users.length ? table(columns, report.users.slice(0, MOST_USERS)) : note("No job is on record in this period.");
  const cut = report.users.length > MOST_USERS && note(`the ${MOST_USERS} worst served of ${format.number(report.users.length)}`);
  return el("div.halves", card("Figures", figures), card("Boot delay by user", users, cut));
}

const local = (time) => time.slice(0, 16).replace("T", " ");

function failedJobs(report) {
  const columns = [
    ["Job", (job) => (report.clusters.length > 1 ? `${job.cluster}:${job.id}` : job.id), "name"],
    ["User", (job) => job.user],
    ["Recorded", (job) => local(job.time)],
    ["Waited", (job) => format.duration(job.boot_delay_s), "number"],
    ["What happened", (job) => job.reason, "prose"],
  ];
  return card("Jobs that failed for a sleeping node", table(columns, report.failed_jobs));
}

function rows(report) {
  const column = (title, key, write, unit) =>
    report.rows.some((row) => row[key] != null) &&
    [title, (row) => write(row.watched_node_s ? row[key] : null) + (unit ? format.partialMark(row, unit) : ""), "number"];
  const places = (digits) => (value) => format.number(value, digits);
  const columns = [
    [GROUPINGS[report.by], (row) => [el("strong", row.label), !row.watched_node_s && el("span.quiet", " not watched")], "prose.name"],
    column("Used, kWh", "used_kwh", places(1)),
    column("Saved, kWh", "saved_kwh", places(1)),
    column("Recovered", "recovered_share", format.percent),
    column(`Saved, ${report.currency}`, "saved_money", places(2), "money"),
    column("Saved, kg CO₂", "saved_co2_kg", places(1), "co2_kg"),
    column("Cycles", "sleeps", places(0)),
    column("Mean delay", "mean_boot_delay_s", format.duration),
  ];
  const cut = report.rows.length > MOST_ROWS && note(`the first ${MOST_ROWS} of ${format.number(report.rows.length)}; a download has them all`);
  return card(`By ${report.by}`, table(columns.filter(Boolean), report.rows.slice(0, MOST_ROWS)), cut);
}

function draw(report) {
  return [
    el("p.quiet", `From ${local(report.start)} to ${local(report.end)}, in ${report.timezone ?? "the daemon's time zone"}`),
    report.dry_run && dryRun(report),
    headline(report),
    report.caveats.length > 0 && card("Keep in mind", bullets(report.caveats)),
    details(report),
    report.failed_jobs.length > 0 && failedJobs(report),
    report.rows.length > 0 && rows(report),
    card("Method", bullets(report.method)),
  ];
}

export function reportsView(context) {
  const { signal, site } = context;
  const filters = new Filters(context, { period: "30-days", from: "", to: "", by: "day", cluster: "" });
  const dates = [filters.date("from", "First day"), filters.date("to", "Last day")];
  const choices = [filters.select("period", "Period", PERIODS), dates, filters.select("by", "By", Object.entries(GROUPINGS))];
  const controls = el("div.filters", choices, filters.cluster(site.overview));
  const progress = el("div", { role: "status" });

  async function fetchReport(own, kind, as) {
    const { by, cluster } = filters.values;
    const path = withQuery("report", { ...periodOf(filters.values, site.overview.today), by, cluster, format: kind });
    return ask(path, { signal: own, timeoutS: PATIENT_S, as });
  }

  // Fetched, since a link cannot carry the token; and saved, since a blob opened here would lose its style to our policy.
  async function download(kind, ending) {
    show(progress, note("Making the report…"));
    try {
      save(await fetchReport(undefined, kind, "blob"), `gridnap-report.${ending}`);
      show(progress);
    } catch (error) {
      show(progress, el("p.notice.bad", el("strong", "No download: "), prose(error.message)));
    }
  }

  const path = () => withQuery("report", filters.values);
  const { element, refresh } = panel({ signal, path, load: (own) => fetchReport(own, "json"), everyS: Infinity, draw });
  const showDates = () => dates.forEach((date) => (date.hidden = filters.values.period !== "dates"));
  showDates();
  filters.onChange = () => {
    showDates();
    refresh();
  };
  const downloads = DOWNLOADS.map(([label, kind, ending]) => button(label, () => download(kind, ending)));
  const saving = el("div.field", { role: "group", "aria-label": "Download" }, note("Download"), el("div.row", downloads));
  return [heading("Reports"), el("div.row.apart", controls, saving), progress, element];
}
