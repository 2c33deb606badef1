// Loads the page that the address names, draws it, and keeps it up to date while the tab is visible.

import { Failure, get } from "./api.js";
import { appPage } from "./app.js";
import { tendLog } from "./app-logs.js";
import { appsPage } from "./apps.js";
import { dropDialog, dropQuestion } from "./confirm.js";
import { render } from "./dom.js";
import { nodesPage } from "./nodes.js";
import { overviewPage } from "./overview.js";
import { queuesPage } from "./queues.js";
import { currentRoute, forgetLists, queryString, rememberList, signals } from "./route.js";
import { noteMove, settle } from "./scroll.js";
import { focusHeading, isLive, mayPass, shell } from "./shell.js";
import { complain, signInByLink, signInForm } from "./sign-in.js";
import { askOtherTabs, forgetToken, hasTokenInAddress, takeTokenFromAddress, token } from "./token.js";
import { usagePage } from "./usage.js";

const UPDATE_EVERY_MS = 2000;

/** A slow page rests for this many times as long as it took to load, so that watching costs the server little. */
const REST_FACTOR = 5;
const REST_MAX_MS = 15_000;

/** @type {Page<never>} */
const missingPage = {
  title: "Not found",
  load: () => Promise.reject(new Failure(404, "the console has no such page")),
  view: () => null,
};

/** @param {Route} route @returns {Page<unknown>} */
function pageOf({ section, name }) {
  if (name) return section === "apps" ? appPage : missingPage;
  /** @type {[string, Page<unknown>][]} */
  const pages = [
    ["", overviewPage],
    ["queues", queuesPage],
    ["apps", appsPage],
    ["nodes", nodesPage],
    ["usage", usagePage],
  ];
  return new Map(pages).get(section) ?? missingPage;
}

const root = /** @type {HTMLElement} */ (document.getElementById("console"));

/**
 * What is known of the page that is open. `query` is the one that `data` answers.
 * @type {{ path: string, query?: string, data?: unknown, failure?: Failure }}
 */
let shown = { path: "" };
/** @type {Context | undefined} */
let context;
/** The token that `shown` and `context` were loaded with. @type {string | null} */
let loadedWith = null;
/** Whether the heading gets the focus once the page has loaded. */
let arriving = false;
let loading = new AbortController();
let timer = 0;

/** The address as it was at the last update. The browser changes its own some time before it says so. */
let route = currentRoute();

function paint() {
  if (token() !== loadedWith) {
    update();
    return;
  }
  if (loadedWith) {
    const page = pageOf(route);
    document.title = `${route.name || page.title} · Allotter`;
    const content = context && shown.data !== undefined && page.view(shown.data, route, context);
    const outdated = Boolean(content) && shown.query !== queryString(route.query);
    render(root, shell(route, context, { content, failure: shown.failure, outdated }));
  } else {
    document.title = "Sign in · Allotter";
    render(root, signInForm());
  }
  tendLog();
}

/** Drops all that was loaded with the token before. */
function changeUser() {
  arriving = root.hasChildNodes();
  if (loadedWith) forgetLists();
  [shown, context, loadedWith] = [{ path: "" }, undefined, token()];
  if (loadedWith) complain("");
  dropDialog();
}

async function update() {
  clearTimeout(timer);
  loading.abort();
  loading = new AbortController();
  route = currentRoute();
  rememberList(route);
  const [{ signal }, started] = [loading, performance.now()];
  if (token() !== loadedWith) changeUser();
  if (!loadedWith) return paint();
  const [path, query] = [`${route.section}/${route.name}`, queryString(route.query)];
  if (shown.path !== path) {
    arriving ||= shown.path !== "";
    shown = { path };
  }
  paint();

  /** @type {Promise<Context>} */
  const asked = get(["console", "context"], {}, signal);
  const [about, page] = await Promise.allSettled([asked, pageOf(route).load(route, signal)]);
  if (signal.aborted) return;
  if (token() !== loadedWith) return update();
  const refusal = [about, page].find((each) => each.status === "rejected");
  const failure = refusal && Failure.from(refusal.reason);
  if (failure?.status === 401) {
    forgetToken();
    complain("The token is not valid, has expired or has been revoked.");
    return update();
  }
  const passing = failure !== undefined && mayPass(failure);
  if (about.status === "fulfilled" && !passing) context = about.value;
  const earlier = passing && shown.query === query ? shown.data : undefined;
  shown = { path, query, failure, data: page.status === "fulfilled" ? page.value : earlier };
  paint();
  if (arriving) focusHeading();
  arriving = false;
  // The address may have changed unannounced, and the position is then not that of the new one.
  if (JSON.stringify(route) === JSON.stringify(currentRoute())) settle();
  const rest = Math.min(REST_MAX_MS, REST_FACTOR * (performance.now() - started));
  timer = setTimeout(() => isLive() && update(), Math.max(UPDATE_EVERY_MS, rest));
}

/** Signs in with the address's token, or else with another tab's. */
async function open() {
  const given = takeTokenFromAddress();
  if (given) await signInByLink(given);
  else if (!token()) await askOtherTabs();
  update();
}

signals.addEventListener("refresh", update);
signals.addEventListener("repaint", paint);
addEventListener("resize", paint);
addEventListener("hashchange", () => {
  dropQuestion();
  noteMove(route, currentRoute());
  if (hasTokenInAddress()) open();
  else update();
});
document.addEventListener("visibilitychange", () => {
  if (isLive()) update();
  else tendLog();
});

open();
