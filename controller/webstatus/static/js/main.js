// The frame: who is signed in, which view the address names, and the overview that all views share.

import { ask, currentToken, keepToken } from "./api.js";
import { openDialog } from "./dialog.js";
import { el, show } from "./dom.js";
import { poll } from "./live.js";
import { showNotices } from "./notices.js";
import { button, empty, heading } from "./parts.js";
import { signInForm } from "./sign-in.js";
import { chartsView } from "./views/charts.js";
import { eventsView } from "./views/events.js";
import { graphView } from "./views/graph.js";
import { graphsView } from "./views/graphs.js";
import { jobsView } from "./views/jobs.js";
import { mapView } from "./views/map.js";
import { nodeView } from "./views/node.js";
import { overviewView } from "./views/overview.js";
import { reportsView } from "./views/reports.js";

const SESSION_EVERY_S = 15;
const VIEWS = new Map([
  ["", ["Overview", overviewView]],
  ["nodes", ["Nodes", mapView]],
  ["jobs", ["Jobs", jobsView]],
  ["graphs", ["Graphs", graphsView]],
  ["events", ["Events", eventsView]],
  ["charts", ["Charts", chartsView]],
  ["reports", ["Reports", reportsView]],
]);
const VIEWS_WITHOUT_NODES = ["jobs", "graphs"];
const VIEWS_OF_ONE = new Map([["nodes", nodeView], ["graphs", graphView]]);

const [main, nav, account, skip] = ["view", "nav", "account", "skip"].map((id) => document.getElementById(id));
const site = { session: null, overview: null, failure: null, lostToken: false };
let reading, viewing, overviewListeners = [], viewTitle = "";

function showFrame() {
  document.title = `${showNotices(site)}${viewTitle && `${viewTitle} · `}gridnap`;
}

function change(news) {
  Object.assign(site, news);
  showFrame();
}

function route() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  const [section, rest = ""] = path.split("/");
  const [title, view] = VIEWS.get(section) ?? ["Not found", () => [heading("Not found"), empty("There is no such view.")]];
  let name = rest;
  try {
    name = decodeURIComponent(rest);
  } catch {
    // A broken address names no node, and the node's view says so.
  }
  const ofOne = name && VIEWS_OF_ONE.get(section);
  return { section, query: new URLSearchParams(query), ...(ofOne ? { title: name, view: ofOne, name } : { title, view }) };
}

function showView() {
  viewing?.abort();
  viewing = new AbortController();
  overviewListeners = [];
  const { section, title, view, name, query } = route();
  const { may_read: mayRead, may_control: mayControl, takes_work: takesWork } = site.session;
  const link = ([path, [label]]) => el("a", { href: `#/${path}`, "aria-current": path === section && "page" }, label);
  show(nav, mayRead && [...VIEWS].filter(([path]) => takesWork || path !== "graphs").map(link));
  viewTitle = mayRead ? title : "Sign in";
  showFrame();
  if (!mayRead) {
    main.replaceChildren(el("div.card.narrow.stack", el("h1", "Sign in"), signInForm(signedIn)));
  } else if (!site.overview) {
    main.replaceChildren(empty("Waiting for the daemon…"));
  } else if (!site.overview.clusters.length && !VIEWS_WITHOUT_NODES.includes(section)) {
    main.replaceChildren(el("div.stack", heading(title), empty("The nodes' states are hidden from you.")));
  } else {
    const onOverview = (listener) => {
      overviewListeners.push(listener);
      listener(site.overview);
    };
    main.replaceChildren(el("div.stack", view({ signal: viewing.signal, name, query, mayControl, site, onOverview })));
  }
}

function takeOverview(overview) {
  const isAnew = !site.overview || String(overview.withheld) !== String(site.overview.withheld);
  change({ overview, failure: null });
  if (isAnew) showView();
  else overviewListeners.forEach((listener) => listener(overview));
}

function takeSession(session) {
  if (currentToken() && !session.token) {
    keepToken("");
    change({ lostToken: true });
  }
  if (!session.may_read) change({ overview: null, failure: null });
  if (JSON.stringify(session) === JSON.stringify(site.session)) return;
  site.session = session;
  reading?.abort();
  reading = new AbortController();
  if (session.may_read) {
    poll({ signal: reading.signal, load: (signal) => ask("overview", { signal }), onData: takeOverview, onError: takeFailure });
  }
  showAccount(session);
  showView();
}

function takeFailure(failure) {
  if (failure.status !== 401) change({ failure });
}

function showAccount({ token, may_read: mayRead, may_control: mayControl }) {
  const role = mayControl ? "admin" : token?.role === "user" ? "user" : "may only look";
  const who = token && el("span.quiet.small", `${token.owner} · ${role}`);
  show(account, mayRead && el("span", who, token ? button("Sign out", signOut) : button("Sign in", askForToken)));
}

function askForToken() {
  const done = () => {
    dialog.close();
    signedIn();
  };
  const dialog = openDialog("Sign in", signInForm(done, button("Cancel", () => dialog.close())));
}

function signedIn() {
  change({ lostToken: false });
  checkSession();
}

function signOut() {
  keepToken("");
  takeSession({ ...site.session, token: null, may_control: false }); // even if the daemon is away
  checkSession();
}

const checkSession = poll({
  everyS: SESSION_EVERY_S,
  load: (signal) => ask("session", { signal }),
  onData: takeSession,
  onError: (failure) => change({ failure }), // here even a 401 is a failure: only a proxy gives one
});
addEventListener("token-refused", checkSession);
addEventListener("hashchange", () => {
  if (!site.session) return;
  showView();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
skip.hidden = false;
skip.onclick = () => main.focus();
