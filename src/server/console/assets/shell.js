// What is around every page: the bar, banners, the theme, shortcuts, and the stand-in for a page that failed.

import { h } from "./dom.js";
import { clock, sentence } from "./format.js";
import { empty, heading, worded } from "./parts.js";
import { href, refresh, repaint } from "./route.js";
import { signOut } from "./token.js";

/** @typedef {import("./api.js").Failure} Failure */

const SECTIONS = [
  ["", "Overview"],
  ["queues", "Queues"],
  ["apps", "Apps"],
  ["nodes", "Nodes"],
  ["usage", "Usage"],
];
const THEME_KEY = "allotter-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

let paused = false;

export const isLive = () => !paused && !document.hidden;

/** Only a choice that differs from the system's is kept. */
function switchTheme() {
  const wantsDark = document.documentElement.dataset.theme !== "dark";
  if (wantsDark === systemIsDark.matches) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, wantsDark ? "dark" : "light");
  applyTheme();
}

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME_KEY) ?? (systemIsDark.matches ? "dark" : "light");
  repaint();
}

/** Pausing loads nothing more, so that what is being read stays. */
function togglePause() {
  paused = !paused;
  if (paused) repaint();
  else refresh();
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  const typing = event.target instanceof Element && event.target.closest("input:not([type=checkbox]), select, dialog");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const [section, box] = [SECTIONS[Number(event.key) - 1], document.querySelector("input[name=search]")];
  if (section) location.hash = href(section[0]);
  if (event.key === "p" && document.querySelector(".bar")) togglePause();
  if (event.key === "/" && box instanceof HTMLElement) {
    event.preventDefault();
    box.focus();
  }
}

applyTheme();
systemIsDark.onchange = applyTheme;
addEventListener("keydown", shortcut);

export function focusHeading() {
  document.querySelector("h1")?.focus({ preventScroll: true });
}

/** @param {Route} route @param {Context | undefined} context @param {boolean} failing */
function bar(route, context, failing) {
  // Usage is last, so the other shortcuts stay the same for a tenant, who may not see it.
  const offered = SECTIONS.filter(([section]) => section !== "usage" || !context?.tenant);
  const links = offered.map(([section, title], position) =>
    h(
      "a",
      { href: href(section), "aria-current": section === route.section && "page", title: `Shortcut: ${position + 1}` },
      title,
    ),
  );
  const status = paused ? "Paused" : failing ? "Retrying" : "Live";
  return h(
    "header.bar",
    {},
    h("button.button.skip", { type: "button", onclick: focusHeading }, "Skip to the page"),
    h(
      "a.brand",
      { href: href(""), title: context && `Version ${context.version}` },
      h("img", { src: "console/icon.svg", alt: "", width: 20, height: 20 }),
      "Allotter",
    ),
    h("nav", { "aria-label": "Pages" }, links),
    h(
      "div.tools",
      {},
      h(
        "button.status",
        {
          type: "button",
          "data-status": status,
          title: `${paused ? "Resume" : "Pause"} updates. Shortcut: p`,
          onclick: togglePause,
        },
        status,
      ),
      h("button.theme", {
        type: "button",
        "aria-label": "Switch between light and dark",
        title: "Light or dark",
        onclick: switchTheme,
      }),
      context &&
        h("span.user", { title: context.admin ? "An admin" : context.tenant ? "A tenant" : "A user" }, context.user),
      h("button", { type: "button", onclick: signOut }, "Sign out"),
    ),
  );
}

/** @param {NonNullable<Context["refused_config"]>} refused */
function configNotice({ on_standby, cause }) {
  const effect = on_standby
    ? " The leader runs on its own file, but this replica would lead with its earlier configuration."
    : " The earlier configuration stays in force until the file is mended.";
  return h(
    "div.banner.config",
    { role: "alert" },
    h("b", {}, `${on_standby ? "This standby's" : "The"} configuration file was not applied.`),
    effect,
    cause
      ? h("p", {}, worded(sentence(cause.detail)), " ", cause.help && worded(sentence(cause.help)))
      : " An admin sees the cause here, and the server's log has it.",
    cause?.report && h("details", {}, h("summary", {}, "Where in the file"), h("pre", { tabindex: 0 }, cause.report)),
  );
}

/**
 * `failure` is that of the last update, which may have left older content standing. `outdated` content answers an
 * earlier query than the route's.
 * @param {Route} route @param {Context | undefined} context
 * @param {{ content: Child, failure: Failure | undefined, outdated: boolean }} page
 */
export function shell(route, context, { content, failure, outdated }) {
  const stale = content && context && failure;
  return [
    bar(route, context, failure !== undefined && mayPass(failure)),
    context?.demo &&
      h(
        "p.banner.demo",
        {},
        h("b", {}, "This cluster is simulated."),
        " Its nodes, users and work are made up, and no command runs.",
      ),
    context?.tenant &&
      h(
        "p.banner.demo",
        {},
        h("b", {}, "You see the namespaces whose pods you may list."),
        " Totals are of the whole cluster.",
      ),
    context?.refused_config && configNotice(context.refused_config),
    stale &&
      h(
        "p.banner.trouble",
        { role: "alert" },
        h("b", {}, sentence(failure.message)),
        ` This is how things stood at ${clock(context.now)}.`,
      ),
    h(
      "main",
      {
        key: `${route.section}/${route.name}`,
        class: outdated ? "outdated" : stale && "stale",
        "aria-busy": String(outdated || (!content && !failure)),
      },
      content || (failure ? explanation(route, failure) : h("p.loading", {}, "Loading…")),
    ),
  ];
}

/** Whether the same call may well succeed later. @param {Failure} failure */
export const mayPass = ({ status }) => status === 0 || status === 429 || status >= 500;

/** @param {Route} route @param {Failure} failure */
function explanation(route, failure) {
  const title = mayPass(failure)
    ? "No answer"
    : ({ 403: "Not allowed", 404: "Not found" }[failure.status] ?? "This link does not work");
  const [section, name] = SECTIONS.find(([each]) => each === route.section) ?? SECTIONS[0];
  const way = mayPass(failure)
    ? worded("Check that `allotter serve` is running. This page keeps trying.")
    : failure.status === 403
      ? "To see this, sign out and use a token that may."
      : h("a", { href: href(section) }, `Go to ${name}`);
  return [
    heading(title),
    h(
      "div.card",
      { role: "alert" },
      empty(worded(sentence(failure.message)), failure.help && worded(sentence(failure.help)), way),
    ),
  ];
}
