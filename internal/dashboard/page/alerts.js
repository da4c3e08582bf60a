// Tells the user of each new alert, in the page and through the browser.

import { button, count, el, toast } from "./dom.js";

/** @import { Session } from "./api.js" */

const loaded = Date.now();
/** How many alerts each session had when its log was last read to the end. @type {Map<string, number>} */
const seen = new Map();
const permission = () => ("Notification" in window ? Notification.permission : "denied");

/** @param {Session[]} sessions */
export function announceAlerts(sessions) {
  for (const { name, created, alerts, last_alert: last } of sessions.filter((session) => session.scanned === 1)) {
    const fresh = alerts - (seen.get(name + created) ?? (Date.parse(last.time) > loaded ? 0 : alerts));
    seen.set(name + created, alerts);
    if (fresh <= 0) continue;
    const title = fresh === 1 ? `Alert in ${name}` : `${count(fresh, "alert")} in ${name}`;
    const body = `${last.op} ${last.target}`.slice(0, 200), href = `#/${name}/activity`;
    toast(el("div", "notice warn", el("a", { href }, title), el("span", "mono", body)));
    if (permission() === "granted") {
      // Some desktops read a notification's body as markup.
      new Notification(title, { body: body.replaceAll("<", "‹"), tag: name }).onclick = () => {
        window.focus();
        location.hash = href;
      };
    }
  }
}

/** Browsers ask about notifications only after a click. */
export function alertsButton() {
  const ask = button("Notify me of alerts", async () => {
    await Notification.requestPermission();
    ask.hidden = permission() !== "default";
  }, "quiet");
  ask.hidden = permission() !== "default";
  return ask;
}
