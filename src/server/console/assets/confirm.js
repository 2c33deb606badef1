// Asks before a change, makes it, and shows its progress and a refusal in place.

import { Failure, send } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { worded } from "./parts.js";
import { refresh } from "./route.js";

/**
 * An input of the dialog. `type` is HTML's, and `text` by default.
 * @typedef {{ name: string, label: string, type?: string, value?: string, placeholder?: string, required?: boolean }} Field
 */

/**
 * @typedef {object} Change
 * @property {string} question
 * @property {string} effect
 * @property {string} yes
 * @property {string} no
 * @property {string} method
 * @property {string[]} path
 * @property {Field[]} [fields]
 * @property {(values: Record<string, string>) => unknown} [body] makes the call's JSON from the fields' trimmed values
 */

/** @param {Change} change */
export function confirmChange({ question, effect, yes, no, method, path, fields = [], body }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  let busy = false;
  dialog.setAttribute("aria-label", question);
  // A call that was sent cannot be called back, so the dialog stays until its outcome is known.
  dialog.onkeydown = (event) => {
    if (busy && event.key === "Escape") event.preventDefault();
  };
  dialog.onclose = () => {
    if (!busy) dialog.remove();
    else if (dialog.isConnected) dialog.showModal();
  };

  /** @param {SubmitEvent} event */
  async function proceed(event) {
    event.preventDefault();
    if (busy) return;
    const entered = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
    const values = Object.fromEntries(entered.map(([name, value]) => [name, String(value).trim()]));
    busy = true;
    paint();
    try {
      await send(path, { method, body: body?.(values) });
      busy = false;
      dialog.close();
    } catch (error) {
      busy = false;
      paint(Failure.from(error));
      if (dialog.isConnected && !dialog.open) dialog.showModal();
    }
    refresh();
  }

  /** @param {Failure} [failure] */
  function paint(failure) {
    dialog.classList.toggle("busy", busy);
    // Unlike `disabled`, this leaves the focus on the button.
    const state = { "aria-disabled": String(busy) };
    const decline = () => busy || dialog.close();
    render(
      dialog,
      h(
        "form",
        { onsubmit: proceed },
        h("h2", {}, question),
        h("p", {}, effect),
        fields.map(({ label, ...input }) =>
          h("label", { key: input.name }, label, h("input", { ...input, autocomplete: "off", readonly: busy })),
        ),
        busy && h("p.progress", { role: "status" }, "The call is under way, and can no longer be stopped."),
        failure && h("p.error", { role: "alert" }, worded(outcome(failure))),
        h(
          "div.actions",
          {},
          h("button.button", { type: "button", autofocus: fields.length === 0, onclick: decline, ...state }, no),
          h("button.button.danger", { type: "submit", ...state }, yes),
        ),
      ),
    );
  }

  paint();
  dialog.showModal();
}

/** @param {Failure} failure */
function outcome({ status, message, help }) {
  // 502 and 504 are a proxy's way to say that no answer came.
  const unknown = [0, 502, 504].includes(status) && "the change may have been made all the same";
  return [message, help, unknown].flatMap((part) => (part ? [sentence(part)] : [])).join(" ");
}

/** A question must not outlast the page that it was asked on. A call that is under way stays, to show its outcome. */
export function dropQuestion() {
  /** @type {HTMLDialogElement | null} */ (document.querySelector("dialog:not(.busy)"))?.close();
}

/** Nothing of one user's may stay for the next. */
export function dropDialog() {
  document.querySelector("dialog")?.remove();
}
