// The tree of the programs that a session started.

import { get, oneAtATime } from "./api.js";
import { arrowKeys, clock, count, el, empty, fill, focus, liveList, problem } from "./dom.js";
import { showEvent, verdictBadges } from "./event.js";

/**
 * @import { AuditEvent, EventPage, Session } from "./api.js"
 * @import { View } from "./main.js"
 * @typedef {{event: AuditEvent, children: Program[]}} Program
 * @typedef {{event: AuditEvent, depth: number, fold: "" | "open" | "closed"}} Line
 */

const mostPrograms = 1000;
const deepestIndent = 16;

/**
 * Process ids are used again in each run, so a parent is the latest program with that id.
 * @param {AuditEvent[]} events
 */
function grow(events) {
  /** @type {Program[]} */
  const roots = [];
  /** @type {Map<number | undefined, Program>} */
  const byPID = new Map();
  for (const event of events) {
    const program = { event, children: [] };
    (byPID.get(event.parent)?.children ?? roots).push(program);
    byPID.set(event.pid, program);
  }
  return roots;
}

/** @type {(session: Session) => View<Session>} */
export function processesView(session) {
  const tree = el("div"), message = el("div"), summary = el("p", "muted");
  const card = el("div", { className: "card tree", tabIndex: 0, role: "region", ariaLabel: "Process tree" }, tree, message);
  /** @type {Program[]} */
  let roots = [];
  const closed = new Set();
  let seen = "", drawn = "";

  /** @type {(programs: Program[], depth: number) => Line[]} */
  const lines = (programs, depth) => programs.flatMap(({ event, children }) => {
    const fold = children.length === 0 ? "" : closed.has(event.number) ? "closed" : "open";
    return [{ event, depth, fold }, ...(fold === "open" ? lines(children, depth + 1) : [])];
  });
  const show = liveList(tree, (/** @type {Line} */ { event, depth, fold }) => {
    const toggle = () => (closed.delete(event.number) || closed.add(event.number), show(lines(roots, 0)));
    const twisty = el("span", `twisty ${fold}`);
    const line = el("div", { className: "program", tabIndex: -1, role: "button", ariaExpanded: fold ? String(fold === "open") : null },
      twisty, el("span", "mono clip grow", event.target.slice(0, 400)), ...(event.verdict === "denied" || event.alert ? verdictBadges(event) : []),
      el("span", "muted when", `${event.step ? `step ${event.step} · ` : ""}pid ${event.pid} · ${clock(event.time)}`));
    line.style.setProperty("--depth", String(Math.min(depth, deepestIndent)));
    line.onclick = ({ target }) => (fold && target === twisty ? toggle() : showEvent(session, event));
    line.onkeydown = (press) => {
      if (press.key === "Enter") press.preventDefault(), showEvent(session, event);
      else if (fold && press.key === (fold === "open" ? "ArrowLeft" : "ArrowRight")) toggle();
    };
    return line;
  });
  arrowKeys(card, ".program");

  const read = oneAtATime(async () => {
    const filter = { session: session.name, kinds: "process" };
    // Counting is cheap, whereas the programs may lie far apart in the log.
    /** @type {EventPage} */
    const { total, scanned, numbered } = await get("events", { ...filter, count: 0 });
    summary.textContent = scanned < 1 ? `Reading the log, ${Math.floor(scanned * 100)}%`
      : `${total > mostPrograms ? `The last ${count(mostPrograms)} of ` : ""}${count(total, "program")}, the latest run first`;
    if (scanned < 1) return void (card.isConnected && read());
    if (drawn === `${total} ${numbered}`) return;
    /** @type {EventPage} */
    const { events } = await get("events", { ...filter, count: mostPrograms });
    drawn = `${total} ${numbered}`;
    roots = grow(events.filter((event) => event.op === "exec")).reverse();
    show(lines(roots, 0));
    fill(message, roots.length === 0 && empty("No program has run yet", "Each one appears here under the program that started it."));
  }, (error) => fill(message, problem(error)));

  return {
    element: el("div", "activity", summary, card),
    keys: { j: () => card.contains(document.activeElement) || focus(tree.firstElementChild) },
    update(now) {
      session = now;
      if (seen !== (seen = `${now.total} ${now.numbered}`)) read();
    },
  };
}
