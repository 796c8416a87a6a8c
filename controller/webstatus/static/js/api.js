// Talks to the daemon. The token travels only in a header.

const TOKEN_KEY = "gridnap token " + location.pathname; // two daemons may share a host behind one proxy
export const QUICK_S = 8;
export const PATIENT_S = 80; // the daemon itself gives the ledger 70 s

export class ApiError extends Error {
  /** The status is 0 if nothing answered. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

function eachStore(use) {
  return ["sessionStorage", "localStorage"].map((name) => {
    try {
      return use(window[name], name);
    } catch {
      return null; // storage is switched off, so a token lasts until the next reload
    }
  });
}

let token = eachStore((store) => store.getItem(TOKEN_KEY)).find(Boolean) ?? "";

export const currentToken = () => token;

export function keepToken(secret, remember = false) {
  token = secret;
  const home = secret && (remember ? "localStorage" : "sessionStorage");
  eachStore((store, name) => (name === home ? store.setItem(TOKEN_KEY, secret) : store.removeItem(TOKEN_KEY)));
}

export function withQuery(path, parameters) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return query ? `${path}?${query}` : path;
}

/** With a `body` it is a POST. `as` is "json" or "blob". */
export async function ask(path, { body, signal, timeoutS = QUICK_S, secret = token, as = "json" } = {}) {
  const timeout = AbortSignal.timeout(timeoutS * 1000);
  let response;
  try {
    response = await fetch(`api/v1/${path}`, {
      method: body ? "POST" : "GET",
      body: body && JSON.stringify(body),
      headers: { ...(secret && { Authorization: `Bearer ${secret}` }), ...(body && { "Content-Type": "application/json" }) },
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
    });
    if (response.ok) return await response[as]();
  } catch {
    throw new ApiError(timeout.aborted ? `no answer within ${timeoutS} s` : "the daemon cannot be reached", 0);
  }
  if (response.status === 401 && path !== "session") dispatchEvent(new Event("token-refused"));
  const refusal = await response.json().catch(() => null); // a proxy's own error page is not JSON
  throw new ApiError(refusal?.error ?? `the server answered ${response.status}`, response.status);
}
