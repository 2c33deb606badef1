// The token lasts as long as the tab, and is never in a cookie or a link. A new tab asks the open ones for it.

import { refresh } from "./route.js";

const KEY = "allotter-token";

/** An answer that comes later still signs the tab in, after it has shown the form. */
const ANSWER_WAIT_MS = 200;

/** Only pages of this origin hear it. */
const tabs = new BroadcastChannel(KEY);

export const token = () => sessionStorage.getItem(KEY);

/** @param {string} text */
export function signIn(text) {
  sessionStorage.setItem(KEY, text);
  tabs.postMessage({ token: text });
}

/** In this tab alone, since another may have a better one. */
export function forgetToken() {
  sessionStorage.removeItem(KEY);
}

export function signOut() {
  forgetToken();
  tabs.postMessage({ signOut: true });
  refresh();
}

/** Takes `#token=TOKEN` out of the address. */
export function takeTokenFromAddress() {
  if (!location.hash.startsWith("#token=")) return;
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  history.replaceState(null, "", "#/");
  if (given) sessionStorage.setItem(KEY, given);
}

/** Resolves when another tab has had time to answer. */
export function askOtherTabs() {
  tabs.postMessage({ ask: true });
  return new Promise((resolve) => setTimeout(resolve, ANSWER_WAIT_MS));
}

tabs.onmessage = ({ data }) => {
  if (data.ask && token()) {
    tabs.postMessage({ token: token() });
  } else if (data.token && !token()) {
    sessionStorage.setItem(KEY, data.token);
    refresh();
  } else if (data.signOut) {
    forgetToken();
    refresh();
  }
};
