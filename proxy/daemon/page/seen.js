// Whether all of an element has been in the window, where a person could read it.

/** The part of the window that neither the header nor a message at the bottom covers. */
function uncovered() {
  const top = Math.max(0, document.querySelector("header")?.getBoundingClientRect().bottom ?? 0);
  const messages = [...document.querySelectorAll(".notice:not(:empty), .unread:not([hidden])")];
  return { top, bottom: Math.min(innerHeight, ...messages.map((one) => one.getBoundingClientRect().top)) };
}

/** Follows how far down an element has been shown without a gap, so that a jump to its end does not count. */
export class SeenTracker {
  #element;
  #width = 0;
  /** In pixels from the element's top. */
  #seenTo = 0;
  #isComplete = false;

  /** @param {Element} element */
  constructor(element) {
    this.#element = element;
  }

  /** Notes what is in the window now, and says whether all of the element has been. */
  update() {
    if (this.#isComplete || !this.#element.isConnected || document.querySelector("dialog"))
      return this.#isComplete;
    const box = this.#element.getBoundingClientRect();
    const { top, bottom } = uncovered();
    // At another width the text wraps elsewhere.
    if (box.width !== this.#width) this.#seenTo = 0;
    this.#width = box.width;
    if (top - box.top <= this.#seenTo + 1) this.#seenTo = Math.max(this.#seenTo, bottom - box.top);
    this.#isComplete = this.#seenTo >= box.height - 1;
    return this.#isComplete;
  }

  /** Scrolls to the first part that has not been shown. */
  advance() {
    const overlap = 10;
    scrollBy(0, this.#element.getBoundingClientRect().top + this.#seenTo - uncovered().top - overlap);
    this.update();
  }
}
