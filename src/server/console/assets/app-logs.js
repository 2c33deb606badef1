// The end of one task's output, as it stands or as it comes. It is followed by short calls, each for what is new: an
// open stream would take one of the browser's six connections to the server, and could not tell silence from a drop.

import { Failure, send } from "./api.js";
import { checkbox, choice } from "./controls.js";
import { h, render } from "./dom.js";
import { sentence } from "./format.js";
import { card, empty, referenceTo, worded } from "./parts.js";
import { repaint } from "./route.js";
import { isLive } from "./shell.js";
import { TerminalText } from "./terminal-text.js";

/** A call reads no more than this from the end, however fast the task writes. */
const TAIL_BYTES = 256 << 10;

const READ_EVERY_MS = 1000;

/** A call that has brought nothing for so long is given up, and made again. */
const SILENCE_MAX_MS = 8000;

/**
 * @typedef {object} Reading
 * @property {HTMLElement} box
 * @property {AbortController} stop
 * @property {TerminalText} text
 * @property {TextDecoder} decoder
 * @property {boolean} follows
 * @property {boolean} [undrawn] whether `text` has changed since it was drawn
 * @property {number} [offset] where the next call starts, once one has succeeded
 * @property {number} [lastAttempt] set once the task has ended
 * @property {number} [readThrough] what `lastAttempt` was before the last call
 * @property {Failure} [failure]
 */

/** @type {Reading | undefined} */
let reading;

/** @param {App} app @param {DescribedTask} task @param {boolean} manages @param {Route} route */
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
  const [stream, follows] = [query.stream || (task.state === "failed" ? "stderr" : "stdout"), query.follow !== "no"];
  const lastAttempt = ["finished", "failed", "cancelled"].includes(task.state) ? task.starts : undefined;
  /** @param {HTMLElement} box */
  const adopt = (box) => {
    if (reading?.box === box) {
      Object.assign(reading, { follows, lastAttempt });
      return;
    }
    reading?.stop.abort();
    reading = { box, stop: new AbortController(), follows, lastAttempt, ...blank() };
    follow(reading, `@${app.id}`, { task: task.task, stream });
  };
  const tools = h(
    "div.filters",
    {},
    h("span.muted", {}, `Task ${task.task}`),
    choice("Stream", "stream", stream, [
      ["stdout", "stdout"],
      ["stderr", "stderr"],
    ]),
    checkbox("Follow", follows, { follow: follows ? "no" : null }),
  );
  const whole = `allotter logs ${referenceTo(app)} --task ${task.task}`;
  return card(
    "Log",
    tools,
    h("pre.log", {
      key: `${app.id} ${task.task} ${stream}`,
      tabindex: 0,
      role: "log",
      "aria-live": "off",
      "aria-label": "Output",
      "data-empty": lastAttempt === undefined ? `Nothing on ${stream} so far.` : `Nothing on ${stream}.`,
      adopt,
    }),
    reading?.text.cut &&
      h(
        "p.note",
        {},
        worded(`This is the end of the log, and it stands still while you scroll back. \`${whole}\` prints all of it.`),
      ),
    reading?.failure &&
      h("p.note.error", { role: "status" }, worded(sentence(reading.failure.message)), " The log may be behind."),
  );
}

/** Stops reading once the log has left the page. */
export function tendLog() {
  if (reading && !reading.box.isConnected) {
    reading.stop.abort();
    reading = undefined;
  }
}

const blank = () => ({ text: new TerminalText(), decoder: new TextDecoder() });

/** @param {Reading} own @param {string} app @param {Changes} selection */
async function follow(own, app, selection) {
  while (!own.stop.signal.aborted) {
    const { lastAttempt, failure, text } = own;
    const [wasCut, mayGrow] = [text.cut, lastAttempt === undefined || lastAttempt !== own.readThrough];
    if (own.offset === undefined ? !failure || isLive() : mayGrow && own.follows && isLive()) {
      try {
        take(own, await fetchFrom(own.offset ?? 0, app, selection, own.stop.signal));
        Object.assign(own, { readThrough: lastAttempt, failure: undefined });
      } catch (error) {
        own.failure = Failure.from(error);
      }
      if (own.stop.signal.aborted) return;
    }
    draw(own);
    if (own.text.cut !== wasCut || own.failure !== failure) repaint();
    await new Promise((resolve) => setTimeout(resolve, READ_EVERY_MS));
  }
}

/** @param {number} offset @param {string} app @param {Changes} selection @param {AbortSignal} stop */
async function fetchFrom(offset, app, selection, stop) {
  const silence = new AbortController();
  let timer = 0;
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), SILENCE_MAX_MS);
  };
  try {
    heard();
    const query = { ...selection, offset: String(offset), tail: String(TAIL_BYTES) };
    const signal = AbortSignal.any([stop, silence.signal]);
    const { body, headers } = await send(["apps", app, "logs"], { query, signal });
    const reader = body?.getReader();
    const chunks = [];
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      chunks.push(chunk.value);
      heard();
    }
    const [start, length] = ["start", "length"].map((name) => Number(headers.get(`Allotter-Log-${name}`)));
    return { start, length, chunks };
  } finally {
    clearTimeout(timer);
  }
}

/** @param {Reading} own @param {{ start: number, length: number, chunks: Uint8Array[] }} answer */
function take(own, { start, length, chunks }) {
  const skipped = start > (own.offset ?? 0);
  if (skipped) Object.assign(own, blank()).text.cut = true;
  const more = chunks.map((chunk) => own.decoder.decode(chunk, { stream: true })).join("");
  // After a gap, the first line may start within a character or an escape sequence.
  own.text.write(skipped ? more.replace(/^[^\n]{0,1000}\n/, "") : more);
  own.undrawn ||= more !== "";
  own.offset = length;
}

/** Stays at the end, unless the reader has scrolled away from it. @param {Reading} own */
function draw(own) {
  const { box, text } = own;
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 8;
  // Dropping lines from the start would move those that are being read.
  if (!own.undrawn || (text.cut && !atEnd)) return;
  own.undrawn = false;
  render(box, String(text));
  if (atEnd) box.scrollTop = box.scrollHeight;
}
