// The form that takes a token.

import { Failure, send } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { refresh, repaint } from "./route.js";
import { currentId, forgetToken, signIn } from "./token.js";

let complaint = "";

/** @param {string} text */
export function complain(text) {
  complaint = text;
}

/**
 * A link's token replaces that of every tab, but only once the server has taken it, and not after a later sign-in or
 * sign-out. One that the server refuses signs out only this tab.
 * @param {string} bearer
 */
export async function signInByLink(bearer) {
  const id = currentId();
  const failure = await send(["console", "context"], { bearer }).then(() => undefined, Failure.from);
  if (currentId() !== id) return;
  if (!failure) return signIn(bearer);
  if (failure.status === 401 || failure.status === 403) forgetToken();
  complain(sentence(failure.message));
}

/** @param {SubmitEvent} event */
async function submit(event) {
  event.preventDefault();
  const bearer = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")).trim();
  try {
    await send(["console", "context"], { bearer });
    signIn(bearer);
    refresh();
  } catch (error) {
    complain(sentence(Failure.from(error).message));
    repaint();
  }
}

export function signInForm() {
  return h(
    "main.sign-in",
    {},
    h(
      "form.card",
      { onsubmit: submit },
      h("img", { src: "console/icon.svg", alt: "", width: 36, height: 36 }),
      h("h1", {}, "Sign in to Allotter"),
      h("label", { for: "token" }, "Token"),
      h("input", {
        id: "token",
        name: "token",
        type: "password",
        autocomplete: "off",
        required: true,
        // `autofocus` works only once in a document, so not after a sign-out.
        adopt: (/** @type {HTMLElement} */ box) => document.activeElement === document.body && box.focus(),
      }),
      complaint && h("p.error", { role: "alert" }, complaint),
      h("button.button.primary", { type: "submit" }, "Sign in"),
      h(
        "p.muted",
        {},
        "The first admin's token is in ",
        h("code", {}, "admin.token"),
        ", in the server's data directory. An admin makes others with ",
        h("code", {}, "allotter token create USER"),
        ".",
      ),
      h(
        "p.muted",
        {},
        "On Kubernetes, paste what ",
        h("code", {}, "allotter token kubeconfig"),
        " or ",
        h("code", {}, "kubectl create token ACCOUNT --audience allotter"),
        " prints.",
      ),
    ),
  );
}
