// Live agents and their grants, and the sessions that have ended.

import { call } from "./api.js";
import {
  INPUT_DELAY,
  button,
  chip,
  fill,
  h,
  identity,
  onChange,
  say,
  sentence,
  sinceAndWhere,
  table,
  time,
} from "./dom.js";

const agent = (/** @type {Session} */ { process, session_id }, name = process.name) => [
  h("a", { href: `#activity?session=${session_id}`, class: "strong", title: "Its activity" }, name),
  h("div", { title: `SHA-256 ${process.sha256}` }, identity(process)),
];

const work = (/** @type {Session} */ { work }) => [
  work.folder && h("code", {}, work.folder),
  h(
    "div",
    { class: "faint" },
    [work.task && `task ${work.task}`, work.branch && `branch ${work.branch}`].filter(Boolean).join(", "),
  ),
];

/** @returns {View} */
export function sessions() {
  const [live, ended] = [h("div"), h("div")];
  /** @type {{ id: string, settledAt: number }[]} Whose each row is, and from when a click can mean that agent. */
  const places = [];
  const drawLive = onChange((/** @type {Live["sessions"]} */ all) => {
    const rows = all.map((session, index) => {
      const { name } = session.agent;
      const { pid } = session.process;
      const id = session.session_id;
      const last = places[index];
      const place = last?.id === id ? last : { id, settledAt: last ? performance.now() + INPUT_DELAY : 0 };
      places[index] = place;
      const revoke = async (/** @type {MouseEvent} */ event) => {
        if (event.timeStamp < place.settledAt) throw new Error("the list has just changed; choose again");
        await call({ revoke: { session_id: id } });
        say(`Revoked ${name}. Its processes are refused until they exit.`);
      };
      const none = chip(session.approved ? "the process only" : "not approved");
      const grants = session.grants.length > 0 ? session.grants.map((grant) => chip(grant, "good")) : none;
      return [
        [
          ...agent(session, name),
          h("div", { class: "faint" }, "since ", sinceAndWhere(session.agent)),
          session.confined ? chip("confined", "good") : chip("not confined"),
        ],
        work(session),
        grants,
        button("Revoke", revoke, { class: "danger", "aria-label": `Revoke ${name}, pid ${pid}` }),
      ];
    });
    fill(live, table(["Agent", "Working in", "Grants", ""], rows, "No agent has a session."));
  });
  const drawEnded = onChange((/** @type {Live["ended"]} */ all) => {
    const rows = all.map((session) => [
      agent(session),
      work(session),
      sentence(session.ended),
      time(session.ended_at),
    ]);
    fill(
      ended,
      table(["Agent", "Worked in", "Ended because", "When"], rows, "None has ended in the last week."),
    );
  });
  return {
    element: h("div", {}, h("h1", {}, "Sessions"), live, h("h2", {}, "Ended"), ended),
    update({ sessions, ended }) {
      drawLive(sessions);
      drawEnded(ended);
    },
  };
}
