// The admin API. Paths are relative, so the page also works under a reverse proxy's prefix.

const TOKEN_KEY = "curtsy-token";
const ANSWER_WITHIN_MS = 30000;
/** The Date field has whole seconds only, so a smaller difference says nothing. */
const CLOCKS_AGREE_MS = 5000;

let token = storedToken();
let clockOffset = 0;

/** A request that failed. The message is ours, since each browser words its own errors differently. */
export class Failure extends Error {
  /**
   * @param {number} status 0 if no answer came
   * @param {string} message a sentence
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * @param {string} path
 * @param {"GET" | "POST"} method
 * @returns {Promise<any>}
 */
export async function ask(path, method = "GET") {
  const headers = new Headers({ "Content-Type": "application/json" });
  // A field's value is bytes, and the daemon reads them as UTF-8.
  if (token) headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`);
  const signal = AbortSignal.timeout(ANSWER_WITHIN_MS);
  const noAnswer = () => {
    throw new Failure(0, "curtsy does not answer.");
  };
  const response = await fetch(path, { method, headers, signal }).catch(noAnswer);
  const offset = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockOffset = Math.abs(offset) > CLOCKS_AGREE_MS ? offset : 0;
  const body = parseJson(await response.text().catch(noAnswer));
  if (response.ok && body) return body;
  const { status } = response;
  if (body?.error) throw new Failure(status, `curtsy says: ${body.error}.`);
  throw new Failure(status, `Something other than curtsy answered, with status ${status}.`);
}

/** @param {string} name */
export function originPath(name) {
  return `v1/origins/${encodeURIComponent(name)}`;
}

/** The time on the daemon's machine. */
export function daemonTime() {
  return Date.now() + clockOffset;
}

export function hasToken() {
  return token !== "";
}

/** @param {string} given */
export function setToken(given) {
  token = given.trim();
  try {
    sessionStorage.setItem(TOKEN_KEY, token);
  } catch {
    // With storage blocked, the token lasts until the page is reloaded.
  }
}

/** @param {string} text */
function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

function storedToken() {
  try {
    return sessionStorage.getItem(TOKEN_KEY) ?? "";
  } catch {
    return "";
  }
}
