// What every view must say: whether its figures are real, and whether they are fresh.

import { el, prose, show } from "./dom.js";
import * as format from "./format.js";

const OLD_AFTER_S = 15;

const notice = (tone, title, ...text) => el(`p.notice.${tone}`, el("strong", title), " ", text);
const isOutdated = (overview, failure) => Boolean(failure || overview?.stopped || overview?.age_s > OLD_AFTER_S);

function blindNotice(cluster) {
  const age = cluster.reading_age_s == null ? "" : ` The last good one is ${format.duration(cluster.reading_age_s)} old.`;
  return notice("bad", `No fresh reading of ${cluster.name}:`, prose(cluster.blindness), ".", el("span", { "aria-live": "off" }, age));
}

/** The warnings without those that a notice gives already. */
export function otherWarnings({ overview, failure }) {
  const told = isOutdated(overview, failure) ? [] : overview.clusters.map((own) => `${own.name}: ${own.blindness}`);
  return overview.warnings.filter((warning) => !told.includes(warning));
}

/** `failure` is why the last request got no answer; `overview` is the last answer, if there was one. */
export function showNotices({ overview, failure, lostToken, session }) {
  const isLate = overview?.age_s > OLD_AFTER_S;
  const isOld = isOutdated(overview, failure);
  const blind = isOld ? [] : (overview?.clusters.filter((cluster) => cluster.blindness) ?? []);
  const asOf = overview && ` What you see is from ${format.second(overview.epoch_s)}.`;
  const dryRunReport = el("a", { href: "#/reports" }, "See what it would have saved.");
  show(
    document.getElementById("notices"),
    failure && notice("bad", "gridnap does not answer:", failure.message, ".", asOf, " This page keeps trying."),
    !failure && overview?.stopped && notice("bad", "gridnap has stopped deciding:", prose(overview.stopped), ".", asOf),
    !failure && !overview?.stopped && isLate && notice("warn", "The daemon is slow to answer.", asOf),
    blind.map(blindNotice),
    lostToken && notice("warn", "You were signed out:", "the token is revoked or expired."),
    overview?.withheld.map((text) => notice("", "Not all is shown.", `${text}.`, !session?.token && " Sign in to see what is yours.")),
    overview?.simulated && notice("", "Simulated cluster.", "These figures describe no real machines, and no submitted command is run."),
    overview?.dry_run && notice("", "Dry run.", "Nothing is switched. ", dryRunReport),
  );
  document.body.classList.toggle("is-dead", Boolean(failure));
  document.body.classList.toggle("is-old", isOld);
  document.body.classList.toggle("is-blind", blind.length > 0);

  const [tone, word] = failure ? ["bad", "Offline"] : isOld || blind.length ? ["warn", "Stale"] : ["good", "Live"];
  const time = !isOld && overview && ` · ${format.clock(overview.epoch_s)}`;
  show(document.getElementById("pulse"), (overview || failure) && el(`span.tag.${tone}`, word, time));
  return word === "Live" ? (overview?.warnings.length ? `(${overview.warnings.length}) ` : "") : `${word} · `;
}
