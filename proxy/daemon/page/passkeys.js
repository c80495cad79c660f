// Enrolling and removing passkeys.

import { call } from "./api.js";
import { attempt, button, field, fill, form, h, say, table } from "./dom.js";
import { newPasskey, proved } from "./proof.js";

/** @returns {View} */
export function passkeys() {
  const [list, label] = [h("div"), h("input", { required: true, maxlength: 64, placeholder: "This laptop" })];
  const load = async () => {
    /** @type {{ passkey_id: string, label: string }[]} */
    const all = await call("passkeys");
    const rows = all.map(({ passkey_id, label }) => {
      const remove = async () => {
        if (await proved({ remove_passkey: { passkey_id } }, `Remove ${label}`))
          await load().then(() => say(`Removed ${label}.`));
      };
      return [
        h("strong", {}, label),
        h("code", {}, passkey_id),
        button("Remove", remove, { class: "danger", "aria-label": `Remove ${label}` }),
      ];
    });
    fill(list, table(["Passkey", "Id in the log", ""], rows, "No passkey is enrolled."));
  };
  const enrol = async () => {
    const operation = { enrol: { label: label.value, made: await newPasskey() } };
    if (!(await proved(operation, `Enrol ${label.value}`, { passphraseOnly: true }))) return;
    label.value = "";
    await load().then(() => say("Enrolled."));
  };
  void attempt(load);
  return {
    element: h(
      "div",
      {},
      h("h1", {}, "Passkeys"),
      h(
        "p",
        {},
        "A passkey signs you in, and counts as a verified person, in place of the passphrase. It cannot unlock the vault.",
      ),
      list,
      h("h2", {}, "Enrol another"),
      form(
        enrol,
        h(
          "div",
          { class: "filters" },
          field("A name for it", label),
          h("button", { class: "primary" }, "Enrol a passkey"),
        ),
      ),
    ),
  };
}
