// Making elements. Every string becomes a text node, so nothing from an agent or a server is ever markup.

/** What could move, hide or reorder text. The same as the terminal escapes. */
const UNSAFE = /[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]|\p{Mark}{4,}/gu;

/** @param {string} text */
export function printable(text) {
  const escape = (/** @type {string} */ c) => (c === "\n" ? "\\n" : `\\u{${c.codePointAt(0)?.toString(16)}}`);
  return text.replace(UNSAFE, (found) => [...found].map(escape).join(""));
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return typeof child === "string" ? [printable(child)] : child ? [child] : [];
}

/**
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number | boolean | undefined>} attributes
 * @param {Child[]} children
 */
export function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined)
      element.setAttribute(name, value === true ? "" : printable(String(value)));
  }
  fill(element, children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Record<string, string | number | boolean | undefined>} [attributes]
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/** What has just appeared or moved takes no click or key for this long. */
export const INPUT_DELAY = 700;

/** For screen readers only. */
export const spoken = h("p", { class: "unseen", "aria-live": "assertive" });
export const notice = h("p", { class: "notice", role: "status" });
let fading = 0;

/** @param {string} text */
export function say(text, isProblem = false) {
  notice.classList.toggle("problem", isProblem);
  fill(notice, text);
  clearTimeout(fading);
  fading = setTimeout(() => fill(notice), isProblem ? 12000 : 5000);
}

/** @param {unknown} error */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/**
 * Runs `work`, and tells the person if it fails.
 * @param {() => unknown} work
 */
export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    say(sentence(error), true);
  }
}

/**
 * A button that takes no second click while the first is being acted on.
 * @param {Child} label
 * @param {(event: MouseEvent) => unknown} act
 * @param {Record<string, string | boolean>} [attributes]
 */
export function button(label, act, attributes = {}) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", (event) => {
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    void attempt(() => act(event)).then(() => (element.ariaBusy = null));
  });
  return element;
}

/**
 * A form that shows its own failure, and cannot be sent twice at once.
 * @param {() => Promise<unknown>} submit
 * @param {Child[]} children
 */
export function form(submit, ...children) {
  const problem = h("p", { class: "problem", role: "alert" });
  const element = h("form", {}, children, problem);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    if (element.ariaBusy === "true") return;
    element.ariaBusy = "true";
    fill(problem);
    void submit()
      .catch((/** @type {unknown} */ error) => fill(problem, sentence(error)))
      .finally(() => (element.ariaBusy = "false"));
  });
  return element;
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/** @param {[string, string][]} options Each a value and its label. */
export function select(options) {
  return h(
    "select",
    {},
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

/**
 * Shows a dialog until it is closed.
 * @param {string} title
 * @param {(close: () => void) => Child} content
 * @returns {Promise<void>}
 */
export function dialog(title, content) {
  const element = h("dialog", { "aria-label": title });
  fill(
    element,
    h("h2", {}, title),
    content(() => element.close()),
  );
  document.body.append(element);
  element.showModal();
  return new Promise((resolve) => element.addEventListener("close", () => resolve(element.remove())));
}

/**
 * On a narrow screen each row becomes a block, in which each cell shows its column's name.
 * @param {string[]} columns
 * @param {Child[][]} rows
 * @param {Child} otherwise
 */
export function table(columns, rows, otherwise) {
  if (rows.length === 0) return h("p", { class: "empty" }, otherwise);
  const head = h(
    "tr",
    {},
    columns.map((name) => h("th", { scope: "col" }, name || h("span", { class: "unseen" }, "Actions"))),
  );
  const row = (/** @type {Child[]} */ cells) =>
    h(
      "tr",
      {},
      cells.map((cell, index) => h("td", { "data-column": columns[index] }, h("div", {}, cell))),
    );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map(row)));
}

/**
 * @param {string} text
 * @param {string} [tone]
 */
export function chip(text, tone = "") {
  return h("span", { class: `chip ${tone}` }, text);
}

/** @param {string} instant */
export function time(instant) {
  const date = new Date(instant);
  const isToday = date.toDateString() === new Date().toDateString();
  const shown = date.toLocaleString(
    [],
    isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" },
  );
  return h("time", { datetime: instant, title: instant }, shown);
}

/** @param {Process} process */
export function identity({ path, signing, pid }) {
  return [h("code", {}, path), " ", h("span", { class: "faint" }, `${signing}, pid ${pid}`)];
}

/**
 * Calls `draw` only with what differs from the last time, so that focus and selection survive an update.
 * @template T
 * @param {(value: T) => void} draw
 */
export function onChange(draw) {
  let last = "";
  return (/** @type {T} */ value) => {
    const now = JSON.stringify(value);
    if (now !== last) draw(value);
    last = now;
  };
}

/** When an agent's session began and in which terminal, which tells it from others of the same program. */
export function sinceAndWhere(/** @type {AgentLabel} */ { since, terminal }) {
  return [time(since), terminal && `, in terminal ${terminal}`];
}
