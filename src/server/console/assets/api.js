// Calls to the server. Addresses are relative, so a proxy may serve the console under a prefix.

import { queryString } from "./route.js";
import { token } from "./token.js";

/** A server that has not answered by then counts as down. */
const ANSWER_WAIT_MS = 20_000;

/** A call that did not succeed. The status is 0 if no answer came. */
export class Failure extends Error {
  /** @param {number} status @param {string} detail @param {string} [help] */
  constructor(status, detail, help) {
    super(detail);
    this.status = status;
    this.help = help;
  }

  /** @param {unknown} error */
  static from(error) {
    return error instanceof Failure ? error : new Failure(0, "the server does not answer");
  }
}

/**
 * Resolves once the answer's head has come. Each part of `path` is escaped.
 * @param {string[]} path
 * @param {{ method?: string, query?: Changes, body?: unknown, signal?: AbortSignal, bearer?: string | null }} options
 */
export async function send(path, { method, query = {}, body, signal, bearer = token() }) {
  if (!/^[!-~]+$/.test(bearer ?? "")) throw new Failure(401, "the token is not valid");
  const response = await fetch(`v1/${path.map(encodeURIComponent).join("/")}${queryString(query)}`, {
    method,
    signal: signal ?? AbortSignal.timeout(ANSWER_WAIT_MS),
    headers: { Authorization: `Bearer ${bearer}`, ...(body !== undefined && { "Content-Type": "application/json" }) },
    body: JSON.stringify(body),
    credentials: "same-origin",
    cache: "no-store",
  });
  if (response.ok) return response;
  // A proxy's own errors are not JSON.
  const problem = await response.json().catch(() => ({}));
  throw new Failure(response.status, problem.detail ?? `the answer had the status ${response.status}`, problem.help);
}

/** @template Reply @param {string[]} path @param {Changes} query @param {AbortSignal} signal @returns {Promise<Reply>} */
export async function get(path, query, signal) {
  const response = await send(path, { query, signal: AbortSignal.any([signal, AbortSignal.timeout(ANSWER_WAIT_MS)]) });
  return response.json();
}
