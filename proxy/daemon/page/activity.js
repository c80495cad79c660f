// The timeline, a page at a time. It follows the log for as long as nobody is reading it.

import { call } from "./api.js";
import { explore, line } from "./chain.js";
import { chart } from "./chart.js";
import { attempt, button, chip, field, fill, form, h, onChange, select } from "./dom.js";

/** Between two readings of the log, however quickly it grows. */
const PAUSE = 1500;

function verdict(/** @type {LogReport} */ { state, last_seq, first_bad_seq, problem, unattested, lost }) {
  if (state === "broken")
    return chip(`The log does not verify from event ${first_bad_seq} on: ${problem}`, "bad");
  return [
    chip(`Log verified through event ${last_seq.toLocaleString()}`, "good"),
    unattested.length > 0 && chip("some events are unattested", "unknown"),
    lost.length > 0 && chip("some events were lost", "unknown"),
  ];
}

/**
 * @param {URLSearchParams} query
 * @returns {View}
 */
export function activity(query) {
  const host = h("input", { type: "search", placeholder: "example.com", spellcheck: "false" });
  const credential = select([["", "Any"]]);
  const outcome = select([
    ["", "Any"],
    ["completed", "Completed"],
    ["denied", "Denied"],
    ["failed", "Not sent"],
    ["unknown", "Unknown"],
  ]);
  const range = select([
    ["60", "Last hour"],
    ["1440", "Last day"],
    ["10080", "Last week"],
    ["43200", "Last 30 days"],
  ]);
  const [list, foot, state, figure] = [
    h("ol", { class: "timeline" }),
    h("p", { class: "foot" }),
    h("div", { class: "verdict" }),
    h("div"),
  ];
  const panel = h(
    "section",
    { class: "panel", tabindex: 0, "aria-label": "Details" },
    h(
      "p",
      { class: "empty" },
      "Choose a call to see who allowed it, or an approval to see all that relied on it.",
    ),
  );
  const session = query.get("session");
  const rows = h("div", {}, list, foot);
  /** @type {Record<string, string | null>} */
  let filter = { session };
  let [drawnAt, plottedAt, latest, isPaged, turn] = [0, "", 0, false, 0];

  const choose = (/** @type {Entry[]} */ row, /** @type {HTMLElement} */ chosen) => {
    [...list.children].forEach((other) => (other.ariaCurrent = other === chosen ? "true" : null));
    return explore(panel, row);
  };
  const drawVerdict = onChange((/** @type {LogReport} */ report) => fill(state, verdict(report)));
  const load = async (/** @type {number | null} */ before) => {
    const own = ++turn;
    isPaged = before !== null;
    /** @type {Timeline} */
    const page = await call({ timeline: { filter, before } });
    if (own !== turn) return;
    const chosen = list.querySelector("[aria-current]")?.getAttribute("data-seq");
    const lines = page.rows.map((row) => line(row, choose));
    lines.find((one) => one.dataset["seq"] === chosen)?.setAttribute("aria-current", "true");
    if (before === null) fill(list, lines);
    else list.append(...lines);
    drawVerdict(page.report);
    const end = list.childElementCount > 0 ? "That is all." : "Nothing matches.";
    fill(
      foot,
      page.before === null
        ? h("span", { class: "faint" }, end)
        : button("Show earlier ones", () => load(page.before)),
    );
  };
  const plot = async () => {
    const minutes = Number(range.value);
    fill(
      figure,
      chart(
        await call({ tallies: { since: new Date(Date.now() - minutes * 60000).toISOString() } }),
        minutes,
      ),
    );
  };
  const follow = async () => {
    for (; element.isConnected; await new Promise((resolve) => setTimeout(resolve, PAUSE))) {
      if (document.hidden && drawnAt !== 0) continue;
      // Rows never move under the pointer, the keyboard's focus or a reader who has paged back.
      if (drawnAt === 0 || (drawnAt !== latest && !isPaged && !rows.matches(":hover, :focus-within"))) {
        drawnAt = latest;
        await attempt(() => load(null));
      }
      // The chart ends now, so it moves on even while the log stands still.
      const now = `${latest} ${Math.floor(Date.now() / 60000)}`;
      if (now !== plottedAt) await attempt(plot);
      plottedAt = now;
    }
  };

  const wanted = () => {
    const typed = host.value
      .trim()
      .replace(/^\w+:\/\//, "")
      .replace(/\/.*/, "");
    return {
      session,
      host: typed || null,
      credential: credential.value || null,
      outcome: outcome.value || null,
    };
  };
  const apply = async () => {
    // A busy form takes no submission, so a change made meanwhile is picked up here.
    do {
      const last = filter;
      filter = wanted();
      // What the button there would fetch belongs to the last filter.
      fill(foot);
      await load(null).catch((/** @type {unknown} */ error) => {
        const isHostNew = filter["host"] && filter["host"] !== last["host"];
        [filter, drawnAt] = [last, 0];
        throw isHostNew ? new Error("a host is a name such as api.example.com, or an address") : error;
      });
    } while (JSON.stringify(filter) !== JSON.stringify(wanted()));
  };
  const filters = form(
    apply,
    h(
      "div",
      { class: "filters" },
      field("Host", host),
      field("Credential", credential),
      field("Outcome", outcome),
      session && h("a", { href: "#activity", class: "chip" }, "One session; show all"),
    ),
  );
  filters.addEventListener("change", () => filters.requestSubmit());
  range.addEventListener("change", () => void attempt(plot));
  void attempt(async () => {
    /** @type {Usage} */
    const { credentials } = await call("usage");
    credential.append(
      ...credentials.map(({ credential_id, label }) => h("option", { value: credential_id }, label)),
    );
  });

  const element = h(
    "div",
    {},
    h(
      "div",
      { class: "title" },
      h("h1", {}, "Activity"),
      state,
      h("label", { class: "range" }, h("span", { class: "unseen" }, "Span of the chart"), range),
    ),
    figure,
    filters,
    h("div", { class: "split" }, rows, panel),
  );
  return {
    element,
    update(live) {
      const isFirst = latest === 0;
      latest = live.last_seq;
      if (isFirst) void follow();
    },
  };
}
