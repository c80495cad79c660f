// The sign-in page, and the frame around the views.

import { activity } from "./activity.js";
import { call, Failure, watch } from "./api.js";
import { announce, approvals, retract } from "./approvals.js";
import { credentials } from "./credentials.js";
import { button, fill, h, notice, onChange, sentence, spoken } from "./dom.js";
import { passkeys } from "./passkeys.js";
import { policy } from "./policy.js";
import { proofForm } from "./proof.js";
import { sessions } from "./sessions.js";

/** @type {Record<string, (query: URLSearchParams) => View>} */
const VIEWS = { approvals, sessions, activity, credentials, policy, passkeys };

const brand = () => h("span", { class: "brand" }, h("img", { src: "/icon.svg", alt: "" }), "Postern");

/** Draws the frame, and returns what keeps it up to date. */
function frame(/** @type {Live} */ live) {
  const count = h("span", { class: "count" });
  const links = Object.keys(VIEWS).map((name) =>
    h("a", { href: `#${name}` }, sentence(name), name === "approvals" && count),
  );
  const [main, problems] = [h("main", { tabindex: -1 }), h("div", { class: "problems", role: "alert" })];
  const lock = button("Lock everything", () => call("lock"), { class: "danger" });
  fill(
    document.body,
    h("header", {}, brand(), h("nav", { "aria-label": "Views" }, links), lock),
    problems,
    main,
    notice,
    spoken,
  );

  /** @type {View} */
  let view;
  const show = () => {
    const [wanted = "", query] = location.hash.slice(1).split("?");
    const name = Object.hasOwn(VIEWS, wanted) ? wanted : "approvals";
    links.forEach((link) => (link.ariaCurrent = link.hash === `#${name}` ? "page" : null));
    view = (VIEWS[name] ?? approvals)(new URLSearchParams(query));
    fill(main, view.element);
    view.update?.(live);
    main.focus({ preventScroll: true });
  };
  window.onhashchange = show;
  show();

  const [known, showProblems] = [
    new Set(),
    onChange((/** @type {string[]} */ all) =>
      fill(
        problems,
        all.map((text) => h("p", {}, text)),
      ),
    ),
  ];
  return (/** @type {Live} */ now) => {
    live = now;
    fill(count, live.cards.length > 0 && String(live.cards.length));
    document.title = live.cards.length > 0 ? `(${live.cards.length}) Postern` : "Postern";
    const arrived = live.cards.find((card) => !known.has(card.approval_id));
    known.clear();
    live.cards.forEach((card) => known.add(card.approval_id));
    retract(live.cards);
    if (arrived) announce(arrived);
    showProblems(live.problems);
    view.update?.(live);
  };
}

/** @param {string} [why] Why the last sign-in ended. */
function signIn(why) {
  const submit = async (/** @type {Proof} */ proof) => {
    if ("proof" in proof) await call({ unlock: { accept_rollback: false } }, proof);
    /** @type {((live: Live) => void) | undefined} */
    let update;
    const ended = await watch(proof, (live) => (update ??= frame(live))(live)).catch(
      (/** @type {unknown} */ error) => error,
    );
    if (!update) throw ended;
    signIn(
      ended instanceof Failure && ended.isRefusal
        ? "The vault was locked, which ends every session and every sign-in."
        : sentence(ended),
    );
  };
  window.onhashchange = null;
  retract([]);
  document.title = "Postern";
  const about = why ?? "Sign in to approve calls and read the log. The passphrase also unlocks the vault.";
  fill(
    document.body,
    h(
      "main",
      { class: "sign-in" },
      h("h1", {}, brand()),
      h("p", { role: "status" }, about),
      proofForm("open_console", "Sign in", submit),
    ),
  );
  document.querySelector("input")?.focus();
}

signIn();
