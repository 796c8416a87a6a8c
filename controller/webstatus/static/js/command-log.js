// The end of a command's log, for each of its tries.

import { ask, PATIENT_S, withQuery } from "./api.js";
import { el, show } from "./dom.js";
import * as format from "./format.js";
import { panel } from "./live.js";
import { button, card, note } from "./parts.js";

const TAIL_BYTES = 64 << 10; // what the daemon gives
const NEAR_END_PX = 24;

/** `update(command)` tells it how the command stands now. */
export function commandLog(signal, first) {
  let command = first, back = 0, settled = null;
  const path = () => withQuery(`graphs/${command.id}/log`, { back });
  const text = el("pre.log", { tabindex: 0, role: "group", "aria-label": "Output" });
  const [tries, source] = [el("div.row"), el("div")];

  // Each reading starts a process as the owner, so a log that cannot grow is read once.
  async function load(own) {
    const question = `${back} ${command.logs} ${command.state}`;
    if (settled?.question === question) return settled.log;
    const isSettled = back > 0 || !["queued", "running"].includes(command.state);
    const log = await ask(path(), { signal: own, timeoutS: PATIENT_S });
    settled = isSettled ? { question, log } : null;
    return log;
  }

  function draw(log) {
    const isAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < NEAR_END_PX;
    show(text, log.text || el("span.quiet", "It is empty."));
    if (isAtEnd) text.scrollTop = text.scrollHeight;
    const part = log.size_bytes > TAIL_BYTES ? "The last 64 KiB of " : "";
    show(source, note(`${part}${format.count(log.size_bytes, "byte")}, in ${log.path} on ${log.cluster}`));
  }

  function showTries() {
    const step = (label, to) => button(label, () => turnTo(to), { disabled: to < 0 || to >= command.logs });
    show(tries, command.logs > 1 && [el("span.quiet", `${command.logs - back} of ${command.logs}`), step("Earlier try", back + 1), step("Later try", back - 1)]);
  }

  function turnTo(place) {
    back = place;
    showTries();
    refresh();
  }

  function update(fresh) {
    if (back) back = Math.min(Math.max(back + fresh.logs - command.logs, 0), fresh.logs - 1); // stay with the try being read
    command = fresh;
    showTries();
  }

  const { element, refresh } = panel({ signal, path, load, draw, body: el("div.stack.close", text, source) });
  return { element: card("Log", element, tries), update };
}
