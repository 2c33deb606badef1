// Asks before a change, makes it, and shows a refusal in place.

import { Failure, send } from "./api.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { worded } from "./parts.js";
import { refresh } from "./route.js";

/** @param {{ question: string, effect: string, yes: string, no: string, method: string, path: string[] }} change */
export function confirmChange({ question, effect, yes, no, method, path }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.setAttribute("aria-label", question);
  dialog.onclose = () => dialog.remove();

  async function proceed() {
    paint(true);
    try {
      await send(path, { method });
      dialog.close();
    } catch (error) {
      paint(false, Failure.from(error));
    }
    refresh();
  }

  /** @param {boolean} busy @param {Failure} [failure] */
  function paint(busy, failure) {
    render(
      dialog,
      h("h2", {}, question),
      h("p", {}, effect),
      failure && h("p.error", { role: "alert" }, worded(sentence(failure.message))),
      h(
        "div.actions",
        {},
        h("button.button", { type: "button", autofocus: true, onclick: () => dialog.close() }, no),
        h("button.button.danger", { type: "button", disabled: busy, onclick: proceed }, yes),
      ),
    );
  }

  paint(false);
  dialog.showModal();
}

/** A question must not outlast the page that it was asked on. */
export function dropQuestion() {
  document.querySelector("dialog")?.close();
}
