// The first page: every session, and the commands started from here.

import { get, oneAtATime, post } from "./api.js";
import { badge, button, count, dateTime, el, empty, fill, liveList, problem, tell } from "./dom.js";
import { bars } from "./timeline.js";
import { wallsButton } from "./walls.js";

/**
 * @import { Overview, Run, Session } from "./api.js"
 * @import { View } from "./main.js"
 */

/** @param {Pick<Session, "live" | "direct" | "error">} session */
export const stateBadges = ({ live, direct, error }) => [
  live ? badge("live", "allowed") : badge("idle"),
  direct && Object.assign(badge("direct", "alert"), { title: "Writes to the project are not staged" }),
  error && Object.assign(badge("unreadable", "denied"), { title: error }),
];

/**
 * Returns a function that shows one lasting element for each item.
 * @template T
 * @param {Element} parent
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => View<T>} create
 */
function liveViews(parent, keyOf, create) {
  /** @type {Map<string, View<T>>} */
  let views = new Map();
  const arrange = liveList(parent, (/** @type {string} */ key) => /** @type {View<T>} */ (views.get(key)).element);
  return (/** @type {T[]} */ items) => {
    views = new Map(items.map((item) => [keyOf(item), views.get(keyOf(item)) ?? create(item)]));
    arrange([...views.keys()]);
    for (const item of items) views.get(keyOf(item))?.update(item);
  };
}

/** @type {(session: Session) => View<Session>} */
function card({ name, root, created }) {
  const state = el("span", "row"), walls = el("span"), facts = el("div", "facts");
  const review = el("a", { className: "button", href: `#/${name}/review` });
  let policy = "", shown = "";
  return {
    element: el("article", "card session",
      el("div", "row", el("h3", "grow", el("a", { href: `#/${name}/activity` }, name)), state),
      el("div", { className: "mono muted clip", title: root }, root), facts, el("div", "row", walls, el("span", "grow"), review)),
    update(s) {
      if (shown === (shown = JSON.stringify(s))) return;
      if (policy !== (policy = s.policy)) fill(walls, wallsButton(s));
      fill(state, ...stateBadges(s));
      fill(facts,
        el("div", { className: s.command ? "mono clip" : "muted clip", title: s.error || s.command }, s.error || s.command || `Created ${dateTime(created)}`),
        bars(s.timeline),
        el("div", "row", el("span", "muted", count(s.total, "event") + (s.scanned < 1 ? " so far" : "")),
          s.denied > 0 && badge(`${count(s.denied)} denied`, "denied"), s.masked > 0 && badge(`${count(s.masked)} masked`, "masked"),
          s.alerts > 0 && badge(count(s.alerts, "alert"), "alert")));
      review.textContent = s.pending ? `Review ${count(s.pending)}` : "Review";
      review.classList.toggle("primary", s.pending > 0);
    },
  };
}

/** @type {(run: Run) => View<Run>} */
function runView({ id, command, dir }) {
  const state = el("span", "row"), output = el("pre", { className: "output", tabIndex: 0, ariaLabel: "Output" });
  const showState = liveList(state, (/** @type {Run} */ run) => el("span", "row",
    run.session && el("a", { href: `#/${run.session}/${run.running ? "activity" : "review"}` }, run.session),
    run.running ? badge(run.stopping ? "stopping" : "running", "allowed")
      : run.stopping ? badge("stopped") : badge(`exit ${run.status}`, run.status ? "denied" : ""),
    run.running ? button("Stop", async () => tell(await post("stop", { id })), "danger") : button("Dismiss", () => post("dismiss", { id }), "quiet")));
  const read = oneAtATime(async () => {
    const { text, cut } = await get("output", { run: id });
    const atEnd = output.scrollHeight - output.scrollTop - output.clientHeight < 8;
    fill(output, cut && el("span", "muted", "Earlier output was not kept.\n"), text);
    if (atEnd) output.scrollTop = output.scrollHeight;
  }, (error) => fill(output, problem(error)));
  let written = 0;
  return {
    element: el("article", "card run", el("div", "row", el("strong", "mono", command), el("span", "muted mono grow", dir), state), output),
    update(run) {
      showState([{ ...run, written: 0 }]);
      if (written !== (written = run.written)) read();
    },
  };
}

/** @param {Overview} overview */
function startForm({ dir: startDir, sessions }) {
  /** @type {(name: string, more: Partial<HTMLInputElement>) => HTMLInputElement} */
  const input = (name, more) => el("input", { name, className: "mono", autocomplete: "off", spellcheck: false, ...more });
  const command = input("command", { placeholder: "npm test", required: true });
  const dir = input("dir", { value: startDir, required: true }), session = input("session", { placeholder: "default" });
  const choices = el("datalist", { id: "directories" }), trouble = el("div", "whole");
  /** @param {string[]} paths */
  const offer = (paths) => fill(choices, ...[...new Set([...sessions.map((each) => each.root), ...paths])].map((value) => el("option", { value })));
  offer([]);
  dir.setAttribute("list", choices.id);
  dir.oninput = oneAtATime(async () => offer(await get("directories", { prefix: dir.value })), () => offer([]));
  const form = el("form", "card start",
    el("label", "", "Command", command), el("label", "", "Directory", dir), el("label", "", "Session", session),
    el("button", "primary", "Run"), choices, trouble,
    el("p", "muted whole", "It runs confined, with no input and no terminal. Its changes are held until you commit them."));
  form.onsubmit = (event) => {
    event.preventDefault();
    const line = command.value;
    command.value = "";
    post("start", { command: line, dir: dir.value, session: session.value.trim() }).then(() => fill(trouble), (error) => {
      command.value ||= line;
      fill(trouble, problem(error));
    });
  };
  return form;
}

/** @type {(overview: Overview) => View<Overview>} */
export function sessionsView(overview) {
  const cards = el("div", "cards"), runs = el("div", "stack"), summary = el("span", "muted");
  const none = empty("No sessions yet", "Run a command above, or `escrow run -- COMMAND` in a terminal. It appears here at once.");
  const showCards = liveViews(cards, (s) => s.name + s.created, card), showRuns = liveViews(runs, (run) => String(run.id), runView);
  return {
    element: el("div", "page", el("header", "", el("div", "title", el("div", "row", el("h1", "", "Sessions"), summary))),
      el("div", "content scrolls", startForm(overview), runs, cards, none)),
    update({ sessions, runs: started }) {
      fill(summary, sessions.length > 0 && `${sessions.filter((s) => s.live).length} live of ${sessions.length}`);
      none.hidden = sessions.length > 0;
      showCards(sessions);
      showRuns(started.toReversed());
    },
  };
}
