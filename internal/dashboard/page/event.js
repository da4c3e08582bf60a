// One audit event, and the refused hosts among them.

import { get, oneAtATime, post } from "./api.js";
import { badge, button, dateTime, dialog, el, liveList, problem, prose, tell, toast } from "./dom.js";

/**
 * @import { AuditEvent, EventPage, Session } from "./api.js"
 * @import { View } from "./main.js"
 */

/** @param {AuditEvent} event */
export const verdictBadges = ({ verdict, alert }) => [verdict && badge(verdict, verdict), alert && badge("alert", "alert")];

/** @type {(session: string, target: string) => Promise<void>} */
const allow = async (session, target) => tell(await post("allow", { session, target }));

/** @type {(session: Session, event: AuditEvent) => void} */
export function showEvent({ name, live }, event) {
  const grant = !event.granted && event.grant;
  const fields = [
    ["Target", event.target], ["Time", dateTime(event.time)], ["Step", event.step ? String(event.step) : ""],
    ["Process", event.pid ? `${event.process} (pid ${event.pid})` : ""], ["Rule", event.rule],
    ["To use credentials unseen", event.use], ["To hand the file over", event.hand_over], ["To allow it", grant || event.wider],
  ];
  const box = dialog(el("span", "row", `${event.kind} ${event.op}`, ...verdictBadges(event)),
    [el("dl", "fields", ...fields.flatMap(([label, value]) => (value ? [el("dt", "", label), el("dd", "mono", value)] : [])))],
    grant && live && button(event.op === "request" ? "Allow this request" : "Allow this host", () => (box.close(), allow(name, event.target)), "primary"));
}

/**
 * The hosts and requests that the policy refused and a flag could allow. They have a strip of their own, where
 * each keeps its place: in the table, the sandbox could slide another host under the pointer.
 * @type {(session: Session) => View<Session>}
 */
export function refusedHosts({ name }) {
  const most = 8;
  const list = el("div", "row"), advice = el("span", "muted");
  const element = el("section", { className: "refused", hidden: true, ariaLabel: "Refused hosts" }, el("strong", "", "Refused"), list, advice);
  /** @type {Map<string, {target: string, grant: string, granted: boolean}>} */
  const hosts = new Map();
  let live = false, seen = "";
  const show = liveList(list, (/** @type {{target: string, grant: string, granted: boolean, live: boolean}} */ host) =>
    el("span", "host", el("span", "mono", host.live || host.granted ? host.target : host.grant),
      host.granted ? badge("allowed", "allowed")
        : host.live && Object.assign(button("Allow", () => allow(name, host.target)), { ariaLabel: `Allow ${host.target}` })));
  const read = oneAtATime(async () => {
    /** @type {EventPage} */
    const page = await get("events", { session: name, kinds: "network", verdict: "denied", count: 200 });
    if (page.scanned < 1) return void read();
    let more = false;
    const uses = new Set(page.events.flatMap(({ use }) => (use ? [`\`${use}\``] : [])));
    for (const { target, grant, granted = false } of page.events.toReversed()) {
      if (!grant || (granted && !hosts.has(grant))) continue;
      if (!hosts.has(grant) && [...hosts.values()].filter((host) => !host.granted).length >= most) more = true;
      else hosts.set(grant, { target: hosts.get(grant)?.target ?? target, grant, granted });
    }
    element.hidden = hosts.size + uses.size === 0;
    const use = uses.size > 0 && `To use your credentials without showing them, give \`escrow ${live ? "reload" : "run"}\` ${[...uses].join(" or ")}.`;
    advice.replaceChildren(...prose([use, !live && hosts.size > 0 && "Give `escrow run` a flag to allow its host.", more && "The table has more."].filter(Boolean).join(" ")));
    show([...hosts.values()].map((host) => ({ ...host, live })));
  }, (error) => toast(problem(error)));
  return {
    element,
    update(session) {
      live = session.live;
      if (seen !== (seen = `${session.denied} ${session.policy} ${live}`)) read();
    },
  };
}
