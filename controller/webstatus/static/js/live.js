// Polling: one request at a time for each feed, and none while the tab is hidden.

import { ask, PATIENT_S } from "./api.js";
import { el, prose, show } from "./dom.js";

const RETRY_S = 3;
const SLOW_S = 10;
const feeds = new Set();

export const refreshAll = () => feeds.forEach((refresh) => refresh());
document.addEventListener("visibilitychange", refreshAll);

/** Calls `load(signal)` until `signal` ends. Returns a function that drops the request in flight and asks anew. */
export function poll({ signal, everyS = 2, load, onData, onError, onSlow }) {
  let timer, attempt;
  function halt() {
    clearTimeout(timer);
    attempt?.abort();
  }
  async function refresh() {
    halt();
    if (signal?.aborted || document.hidden) return;
    const own = (attempt = new AbortController());
    if (onSlow) timer = setTimeout(onSlow, SLOW_S * 1000);
    const [data, error] = await load(own.signal).then((answer) => [answer], (failure) => [null, failure]);
    if (own.signal.aborted) return;
    clearTimeout(timer);
    const isPassing = error && !(error.status >= 400 && error.status < 500);
    const waitS = isPassing ? Math.min(everyS, RETRY_S) : everyS;
    if (Number.isFinite(waitS)) timer = setTimeout(refresh, waitS * 1000);
    if (error) onError(error);
    else onData(data);
  }
  if (!signal?.aborted) feeds.add(refresh);
  signal?.addEventListener("abort", () => {
    halt();
    feeds.delete(refresh);
  });
  refresh();
  return refresh;
}

/**
 * A part of a view with a feed of its own, so that its failure costs no other part.
 * `draw(data)` returns its content, or else fills the given `body` itself.
 */
export function panel({ signal, path, load, everyS, draw, body }) {
  const content = body ?? el("div.stack");
  const message = el("div", el("p.empty", "Loading…"));
  const element = el("div", message, content);
  let shownPath = null;
  content.hidden = true;
  function complain(text) {
    content.hidden = shownPath !== (path?.() ?? ""); // the answer to another question would mislead
    element.classList.toggle("is-stale", !content.hidden);
    show(message, el("p.notice.warn.failure", el("strong", content.hidden ? "Not available: " : "Old figures: "), prose(text)));
  }
  const refresh = poll({
    signal,
    everyS,
    load: load ?? ((own) => ask(path(), { signal: own, timeoutS: PATIENT_S })),
    onSlow: () => complain("still waiting for an answer."),
    onError: (error) => complain(error.message),
    onData(data) {
      shownPath = path?.() ?? "";
      content.hidden = false;
      element.classList.remove("is-stale");
      show(message);
      if (body) draw(data);
      else show(content, draw(data));
    },
  });
  return { element, refresh };
}
