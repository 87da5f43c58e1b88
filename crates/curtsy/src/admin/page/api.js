// The admin API. Paths are relative, so the page also works under a reverse proxy's prefix.

const TOKEN_KEY = "curtsy-token";
const ANSWER_WITHIN_MS = 30000;
/** The Date field has whole seconds only, so a smaller difference says nothing. */
const CLOCKS_AGREE_MS = 5000;

let token = storedToken();
let clockOffset = 0;

/** The daemon answered, and said no. */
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

/**
 * @param {string} path
 * @param {"GET" | "POST"} method
 * @returns {Promise<any>}
 */
export async function ask(path, method = "GET") {
  const headers = new Headers({ "Content-Type": "application/json" });
  // A field's value is bytes, and the daemon reads them as UTF-8.
  if (token) headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`);
  const response = await fetch(path, { method, headers, signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
  const offset = Date.parse(response.headers.get("Date") ?? "") - Date.now();
  clockOffset = Math.abs(offset) > CLOCKS_AGREE_MS ? offset : 0;
  if (response.ok) return response.json();
  const problem = await response.json().catch(() => ({}));
  throw new Refusal(response.status, problem.error ?? `the daemon answered ${response.status}`);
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

function storedToken() {
  try {
    return sessionStorage.getItem(TOKEN_KEY) ?? "";
  } catch {
    return "";
  }
}
