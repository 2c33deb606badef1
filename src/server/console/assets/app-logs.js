// The end of one task's output, as it stands or as it comes.

import { Failure, send } from "./api.js";
import { checkbox, choice } from "./controls.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { card, empty, referenceTo, worded } from "./parts.js";
import { repaint } from "./route.js";
import { isLive } from "./shell.js";

/** So much is read from the end at first, and about so much is kept. */
const TAIL_BYTES = 256 << 10;

const RETRY_AFTER_MS = 3000;

/** Colours and cursor movements, which only a terminal can show. */
const ESCAPES = new RegExp(`${String.fromCharCode(27)}\\[[0-9;?]*[A-Za-z]`, "g");

/**
 * `state` is `broken` once the reading has stopped short, and may be begun again.
 * @typedef {object} Reading
 * @property {HTMLElement} box
 * @property {AbortController} stop
 * @property {"open" | "whole" | "broken"} state
 * @property {boolean} follows
 * @property {number} kept
 * @property {boolean} cut
 * @property {number} [failedAt]
 * @property {Failure} [failure]
 */

/** @type {Reading | undefined} */
let reading;

/** @param {App} app @param {string} task @param {boolean} manages @param {Route} route */
export function logCard(app, task, manages, { query }) {
  if (!manages) {
    return card(
      "Log",
      null,
      empty(
        "This log is private",
        `Only ${app.user}, the admins of ${app.queue} and the cluster's admins may read it.`,
      ),
    );
  }
  const [stream, follow] = [query.stream || "stdout", query.follow !== "no"];
  /** @param {HTMLElement} box */
  const adopt = (box) => {
    const again = reading?.state === "broken" && isLive() && Date.now() - (reading.failedAt ?? 0) > RETRY_AFTER_MS;
    if (reading?.box !== box || again) read(box, `@${app.id}`, { task, stream }, follow);
  };
  const tools = h(
    "div.filters",
    {},
    h("span.muted", {}, `Task ${task}`),
    choice("Stream", "stream", stream, [
      ["stdout", "stdout"],
      ["stderr", "stderr"],
    ]),
    checkbox("Follow", follow, { follow: follow ? "no" : null }),
  );
  return card(
    "Log",
    tools,
    h("pre.log", {
      key: `${app.id} ${task} ${stream} ${follow}`,
      tabindex: 0,
      role: "log",
      "aria-live": "off",
      "aria-label": "Output",
      adopt,
    }),
    reading?.cut &&
      h("p.note", {}, worded(`This is the end of the log. \`allotter logs ${referenceTo(app)}\` prints all of it.`)),
    reading?.failure && h("p.note.error", {}, worded(sentence(reading.failure.message))),
  );
}

/** Lets go of the connection when the log has left the page, or updates are paused. */
export function tendLog() {
  if (reading && !reading.box.isConnected) {
    reading.stop.abort();
    reading = undefined;
  } else if (reading?.state === "open" && reading.follows && !isLive()) {
    reading.stop.abort();
    reading.state = "broken";
  }
}

/** @param {HTMLElement} box @param {string} app @param {Changes} selection @param {boolean} follow */
async function read(box, app, selection, follow) {
  reading?.stop.abort();
  // While updates are paused, the log is read as it stands.
  const follows = follow && isLive();
  /** @type {Reading} */
  const own = { box, stop: new AbortController(), state: "open", follows, kept: 0, cut: false };
  reading = own;
  const query = { ...selection, tail: String(TAIL_BYTES), follow: String(follows) };
  try {
    const response = await send(["apps", app, "logs"], { query, signal: own.stop.signal });
    const [chunks, decoder] = [response.body?.getReader(), new TextDecoder()];
    box.replaceChildren();
    let bytes = 0;
    for (let chunk = await chunks?.read(); chunk?.value; chunk = await chunks?.read()) {
      append(own, decoder.decode(chunk.value, { stream: true }).replace(ESCAPES, ""));
      bytes += chunk.value.length;
      if (bytes >= TAIL_BYTES && !own.cut) {
        own.cut = true;
        repaint();
      }
    }
    own.state = follows === follow ? "whole" : "broken";
  } catch (error) {
    if (own.stop.signal.aborted) return;
    Object.assign(own, { state: "broken", failure: Failure.from(error), failedAt: Date.now() });
    repaint();
  }
}

/** Stays at the end, unless the reader has scrolled away from it. @param {Reading} own @param {string} text */
function append(own, text) {
  const { box } = own;
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
  box.append(text);
  own.kept += text.length;
  while (box.firstChild instanceof Text && own.kept - box.firstChild.length >= TAIL_BYTES) {
    own.kept -= box.firstChild.length;
    box.firstChild.remove();
  }
  if (atEnd) box.scrollTop = box.scrollHeight;
}
