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
import { currentRoute, signals } from "./route.js";
import { focusHeading, isLive, mayPass, shell } from "./shell.js";
import { complain, signInForm } from "./sign-in.js";
import { askOtherTabs, forgetToken, takeTokenFromAddress, token } from "./token.js";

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
  ];
  return new Map(pages).get(section) ?? missingPage;
}

const root = /** @type {HTMLElement} */ (document.getElementById("console"));

/** What is known of the page that is open. @type {{ path: string, data?: unknown, failure?: Failure }} */
let shown = { path: "" };
/** @type {Context | undefined} */
let context;
let loading = new AbortController();
let timer = 0;

/** The address as it was at the last update. The browser changes its own some time before it says so. */
let route = currentRoute();

function paint() {
  if (token()) {
    const page = pageOf(route);
    document.title = `${route.name || page.title} · Allotter`;
    const content = context && shown.data !== undefined && page.view(shown.data, route, context);
    render(root, shell(route, context, content, shown.failure));
  } else {
    document.title = "Sign in · Allotter";
    dropDialog();
    render(root, signInForm());
  }
  tendLog();
}

async function update() {
  clearTimeout(timer);
  loading.abort();
  loading = new AbortController();
  route = currentRoute();
  const [{ signal }, started] = [loading, performance.now()];
  if (!token()) {
    [shown, context] = [{ path: "" }, undefined];
    return paint();
  }
  const path = `${route.section}/${route.name}`;
  const cameFromAnother = shown.path !== "" && shown.path !== path;
  if (shown.path !== path) shown = { path };
  paint();

  /** @type {Promise<Context>} */
  const asked = get(["console", "context"], {}, signal);
  const [about, page] = await Promise.allSettled([asked, pageOf(route).load(route, signal)]);
  if (signal.aborted) return;
  const refusal = [about, page].find((each) => each.status === "rejected");
  const failure = refusal && Failure.from(refusal.reason);
  if (failure?.status === 401) {
    forgetToken();
    complain("The token is not valid, has expired or has been revoked.");
    return update();
  }
  if (about.status === "fulfilled" && !(failure && mayPass(failure))) context = about.value;
  if (page.status === "fulfilled") shown = { path, failure, data: page.value };
  else shown = { path, failure, data: failure && mayPass(failure) ? shown.data : undefined };
  paint();
  if (cameFromAnother) {
    scrollTo(0, 0);
    focusHeading();
  }
  const rest = Math.min(REST_MAX_MS, REST_FACTOR * (performance.now() - started));
  if (isLive()) timer = setTimeout(update, Math.max(UPDATE_EVERY_MS, rest));
}

signals.addEventListener("refresh", update);
signals.addEventListener("repaint", paint);
addEventListener("resize", paint);
addEventListener("hashchange", () => {
  takeTokenFromAddress();
  dropQuestion();
  update();
});
document.addEventListener("visibilitychange", () => {
  clearTimeout(timer);
  if (isLive()) update();
  else tendLog();
});

takeTokenFromAddress();
if (token()) update();
else askOtherTabs().then(() => (token() ? undefined : update()));
