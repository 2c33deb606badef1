// The token lasts as long as the tab, and is never in a cookie or a link. A new tab asks the open ones for it.
//
// All tabs have one user. Each sign-in and sign-out puts a new random id in local storage, and a tab's token counts only
// with the id that it came with. So a tab that heard nothing, since it was frozen, discarded or on another site, finds out.

import { refresh, repaint } from "./route.js";

const TOKEN_KEY = "allotter-token";
const ID_KEY = "allotter-sign-in";

/** An answer that comes later still signs the tab in, after it has shown the form. */
const ANSWER_WAIT_MS = 200;

/** Only pages of this origin hear it. */
const tabs = new BroadcastChannel(TOKEN_KEY);

export const currentId = () => localStorage.getItem(ID_KEY);

/** A token of an earlier sign-in is dropped here, before anything can use it. */
export function token() {
  if (sessionStorage.getItem(ID_KEY) !== currentId()) forgetToken();
  return sessionStorage.getItem(TOKEN_KEY);
}

/** `crypto.randomUUID` needs HTTPS or localhost. */
function renewId() {
  localStorage.setItem(ID_KEY, crypto.getRandomValues(new Uint32Array(4)).join("-"));
}

/** @param {string} text */
function keep(text) {
  const id = currentId();
  if (id !== null) sessionStorage.setItem(ID_KEY, id);
  sessionStorage.setItem(TOKEN_KEY, text);
}

/** @param {string} text */
export function signIn(text) {
  renewId();
  keep(text);
}

/** In this tab alone. */
export function forgetToken() {
  sessionStorage.removeItem(TOKEN_KEY);
  sessionStorage.removeItem(ID_KEY);
}

export function signOut() {
  renewId();
  forgetToken();
  refresh();
}

export const hasTokenInAddress = () => location.hash.startsWith("#token=");

/** Takes `#token=TOKEN` out of the address, and returns the token. */
export function takeTokenFromAddress() {
  if (!hasTokenInAddress()) return null;
  const given = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  history.replaceState(null, "", "#/");
  return given;
}

/** Resolves when another tab has had time to answer. */
export function askOtherTabs() {
  tabs.postMessage({ ask: true });
  return new Promise((resolve) => setTimeout(resolve, ANSWER_WAIT_MS));
}

tabs.onmessage = ({ data }) => {
  if (data.ask && token()) {
    tabs.postMessage({ token: token(), id: currentId() });
  } else if (data.token && data.id === currentId() && !token()) {
    keep(data.token);
    refresh();
  }
};

/** Follows a sign-in or sign-out in another tab. */
function catchUp() {
  // A restored page may have been drawn for an earlier user of this very tab, which painting notices.
  repaint();
  if (token()) return;
  refresh();
  askOtherTabs();
}

addEventListener("storage", ({ key }) => (key === ID_KEY || key === null) && catchUp());
addEventListener("pageshow", ({ persisted }) => persisted && catchUp());
document.addEventListener("resume", catchUp);
document.addEventListener("visibilitychange", () => document.hidden || catchUp());
