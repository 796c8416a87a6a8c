// The cells of the map. They are one tab stop, and a new state changes only its own cell.

import { el } from "./dom.js";
import { count } from "./format.js";
import { nodeHref } from "./parts.js";

const MOST_LABELLED = 240;
const [PITCH_PX, WIDEST_PX] = [20, 1240];

/** `onPoint(name)` is told which node has the pointer or the focus. */
export function nodeGrid(onPoint) {
  const element = el("div.stack");
  let cells = [], names = [], layout = "", stop = null;

  function makeStop(cell) {
    if (stop) stop.tabIndex = -1;
    stop = cell;
    if (stop) stop.tabIndex = 0;
  }

  function build(clusters) {
    const isLabelled = names.length <= MOST_LABELLED;
    const hadFocus = element.contains(document.activeElement);
    const [formerName, formerPlace] = [stop?.dataset.node, cells.indexOf(stop)];
    element.classList.toggle("is-dense", !isLabelled);
    cells = [];
    const cellOf = (name) => {
      const cell = document.createElement("a");
      cell.href = nodeHref(name);
      cell.tabIndex = -1;
      cell.dataset.node = name;
      if (isLabelled) cell.textContent = name;
      cells.push(cell);
      return cell;
    };
    // A group that is off the screen is not laid out, so the scroll bar goes by a guess.
    const columns = Math.floor(Math.min(innerWidth - 60, WIDEST_PX) / PITCH_PX);
    const unseenSize = ({ nodes }) => ({ containIntrinsicHeight: `auto ${Math.ceil(nodes.length / columns) * PITCH_PX}px` });
    const groupOf = (group) => el(
      "div",
      { role: "group", "aria-label": group.name },
      el("h3.quiet.small", `${group.name} · ${count(group.nodes.length, "node")}`),
      el(isLabelled ? "div.cells.labelled" : "div.cells.dense", { style: unseenSize(group) }, group.nodes.map(cellOf)),
    );
    element.replaceChildren(...clusters.map((own) => el("section.card.stack", el("h2", own.name), own.groups.map(groupOf))));
    makeStop(cells[names.indexOf(formerName)] ?? cells[hadFocus ? Math.min(formerPlace, cells.length - 1) : 0]);
    if (hadFocus) stop?.focus({ preventScroll: true });
  }

  function draw(clusters) {
    const groups = clusters.flatMap((cluster) => cluster.groups);
    names = groups.flatMap((group) => group.nodes);
    const wanted = JSON.stringify(groups.map((group) => [group.name, group.nodes]));
    if (wanted !== layout) build(clusters);
    layout = wanted;
    groups.flatMap((group) => group.states).forEach((state, at) => {
      if (cells[at].className === state) return;
      cells[at].className = state;
      cells[at].setAttribute("aria-label", `${names[at]}: ${state}`);
    });
  }

  /** The nearest cell of the next row, which may be in another group. */
  function vertically(at, step) {
    const start = cells[at];
    const shareRow = (one, other) => one?.parentNode === other.parentNode && one.offsetTop === other.offsetTop;
    while (shareRow(cells[at], start)) at += step;
    const distance = (cell) => Math.abs(cell.offsetLeft - start.offsetLeft);
    const isNearer = (cell) => shareRow(cell, cells[at]) && distance(cell) < distance(cells[at]);
    while (cells[at] && isNearer(cells[at + step])) at += step;
    return cells[at];
  }

  const moves = {
    ArrowLeft: (at) => cells[at - 1],
    ArrowRight: (at) => cells[at + 1],
    ArrowUp: (at) => vertically(at, -1),
    ArrowDown: (at) => vertically(at, 1),
    Home: () => cells[0],
    End: () => cells.at(-1),
  };
  element.addEventListener("keydown", (event) => {
    if (!moves[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    moves[event.key](cells.indexOf(event.target))?.focus();
  });
  element.addEventListener("focusin", ({ target }) => {
    makeStop(target);
    onPoint(target.dataset.node);
  });
  element.addEventListener("mouseover", ({ target }) => target.dataset.node && onPoint(target.dataset.node));
  return { element, draw, stateOf: (name) => cells[names.indexOf(name)]?.className };
}
