// Proof of presence, for what a click is not enough for. The gateway says when that is.

import { Failure, call } from "./api.js";
import { button, dialog, field, form, h } from "./dom.js";

/**
 * @param {string} passphrase
 * @returns {Proof}
 */
export function typed(passphrase) {
  return { proof: { passphrase, from_file: false } };
}

/** @param {Promise<Credential | null>} asking */
async function fromAuthenticator(asking) {
  const credential = await asking.catch((/** @type {Error} */ error) => {
    throw new Error(
      error.name === "InvalidStateError"
        ? "this passkey is enrolled already"
        : "no passkey was used; try again, or use the passphrase",
    );
  });
  return credential instanceof PublicKeyCredential ? credential.toJSON() : null;
}

/**
 * @param {Operation} operation
 * @returns {Promise<Proof>}
 */
export async function signed(operation) {
  /** @type {{ nonce: string, options: PublicKeyCredentialRequestOptionsJSON }} */
  const { nonce, options } = await call({ challenge: operation });
  const publicKey = PublicKeyCredential.parseRequestOptionsFromJSON(options);
  return { signed: { nonce, response: await fromAuthenticator(navigator.credentials.get({ publicKey })) } };
}

/** @returns {Promise<Signed>} */
export async function newPasskey() {
  /** @type {{ nonce: string, options: PublicKeyCredentialCreationOptionsJSON }} */
  const { nonce, options } = await call("begin_enrolment");
  const publicKey = PublicKeyCredential.parseCreationOptionsFromJSON(options);
  return { nonce, response: await fromAuthenticator(navigator.credentials.create({ publicKey })) };
}

/**
 * The two ways to prove presence, as one form.
 * @param {Operation | null} operation What a passkey would sign for; null if none may.
 * @param {string} verb
 * @param {(proof: Proof) => Promise<unknown>} submit
 * @param {Child} [more]
 */
export function proofForm(operation, verb, submit, more) {
  const passphrase = h("input", { type: "password", autocomplete: "off", required: true, autofocus: true });
  let isByPasskey = false;
  const send = async () => {
    const text = passphrase.value;
    passphrase.value = "";
    await submit(isByPasskey && operation ? await signed(operation) : typed(text));
  };
  const usePasskey = () => {
    isByPasskey = true;
    element.dispatchEvent(new SubmitEvent("submit", { cancelable: true }));
    isByPasskey = false;
  };
  const element = form(
    send,
    field("Passphrase", passphrase),
    h(
      "div",
      { class: "actions" },
      h("button", { class: "primary" }, verb),
      operation && button("Use a passkey", usePasskey),
      more,
    ),
  );
  return element;
}

/**
 * Performs an operation, and asks for proof if the gateway wants it. False if the person backs out.
 * @param {Operation} operation
 * @param {string} title
 * @param {{ about?: Child, passphraseOnly?: boolean }} [options]
 */
export async function proved(operation, title, { about, passphraseOnly } = {}) {
  try {
    await call(operation);
    return true;
  } catch (error) {
    if (!(error instanceof Failure && error.needsProof)) throw error;
  }
  /** @type {Promise<unknown> | undefined} */
  let sent;
  let isClosed = false;
  await dialog(title, (close) => {
    const submit = async (/** @type {Proof} */ proof) => {
      if (isClosed) return;
      sent = call(operation, proof);
      await sent.catch((/** @type {unknown} */ error) => {
        // The question is for the form behind this dialog to ask.
        if (error instanceof Failure && error.needsConsent) return;
        sent = undefined;
        throw error;
      });
      close();
    };
    return [about, proofForm(passphraseOnly ? null : operation, "Confirm", submit, button("Cancel", close))];
  });
  isClosed = true;
  // Closing the dialog cannot call back what has been sent.
  return sent?.then(() => true) ?? false;
}
