// Requests, and the token that they carry. The token is kept for this tab only, and never stays in the address.
const PATIENCE_MS = 60_000;
const otherTabs = new BroadcastChannel("fedsocial");
const refused = new Set();
let token = kept(() => sessionStorage.getItem("token")) ?? "";

// A browser that is set to block sites' data throws. The page then works until it is reloaded.
function kept(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

function keepToken(given) {
  token = given;
  kept(() => sessionStorage.setItem("token", given));
}

// Returns the fields of the address, without the token.
function takeTokenFromAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (fields.has("token")) {
    keepToken(fields.get("token"));
    fields.delete("token");
    history.replaceState(null, "", addressOf(fields));
  }
  return fields;
}

function askForToken() {
  $("token-problem").textContent = token && "That token doesn't fit. The server may have restarted with a new one.";
  $("unlock").hidden = false;
  $("token").focus();
  refused.add(token);
  otherTabs.postMessage("token?");
}

// A link opened in a new tab gets the token from a tab that is already open.
function shareTokenBetweenTabs(onToken) {
  otherTabs.onmessage = ({ data }) => {
    const locked = !$("unlock").hidden;
    if (!locked && data === "token?") otherTabs.postMessage({ token });
    if (locked && data.token && !refused.has(data.token)) {
      keepToken(data.token);
      onToken();
    }
  };
}

async function ask(path, { query = {}, body, signal }) {
  const sent = token;
  let response, text;
  try {
    response = await fetch(`${path}?${new URLSearchParams(query)}`, {
      method: body ? "POST" : "GET",
      headers: {
        "Content-Type": "application/json",
        // A header holds bytes.
        Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(sent))}`,
      },
      body: body && JSON.stringify(body),
      signal: AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]),
    });
    text = await response.text();
  } catch {
    throw new Error("The server doesn't answer. Check that it is running, and that you are connected.");
  }
  if (response.ok) return JSON.parse(text);
  if (response.status === 401 && sent === token) askForToken();
  const detail = response.headers.get("Content-Type") === "application/json" && JSON.parse(text).detail;
  throw new Error(detail?.[0]?.msg ?? (detail || `The server had a fault (${response.status}).`));
}
