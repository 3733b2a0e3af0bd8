// Requests to the dashboard's server. Every address is relative, which keeps
// the token of the page's own address in front of it.

/** The server answered, and said no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The server did not answer. */
export class Unreachable extends Error {}

/** @typedef {Record<string, string | number | null | undefined>} Params */

/**
 * A query string, with its "?", of the parameters that have a value.
 * @param {Params} params
 */
export function query(params) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    if (value !== null && value !== undefined && value !== "") search.set(name, String(value));
  }
  return search.size ? `?${search}` : "";
}

/**
 * @template Reply
 * @param {string} path such as "api/runs"
 * @param {Params} [params]
 * @param {AbortSignal} [signal]
 * @returns {Promise<Reply>}
 */
export function get(path, params = {}, signal) {
  return request(path + query(params), { signal: signal ?? null });
}

/**
 * @template Reply
 * @param {string} path
 * @param {object} body
 * @returns {Promise<Reply>}
 */
export function post(path, body) {
  return request(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
}

/**
 * @template Reply
 * @param {string} address
 * @param {RequestInit} options
 * @returns {Promise<Reply>}
 */
async function request(address, options) {
  let response, text;
  try {
    response = await fetch(address, { ...options, cache: "no-store" });
    text = await response.text();
  } catch (cause) {
    options.signal?.throwIfAborted();
    throw new Unreachable("The dashboard's server does not answer.", { cause });
  }
  if (!response.ok) throw new Refusal(response.status, reason(response, text));
  return JSON.parse(text || "null");
}

/**
 * @param {Response} response
 * @param {string} text
 */
function reason(response, text) {
  if (!response.headers.get("Content-Type")?.startsWith("application/json")) {
    return text.trim() || `HTTP status ${response.status}`;
  }
  /** @type {{error: string}} */
  const failure = JSON.parse(text);
  return failure.error;
}
