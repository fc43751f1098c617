// Calls to the server, with the key that the user gave.

const KEY = "skipfill-api-key";

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

export const setKey = (key) => sessionStorage.setItem(KEY, key);

export const forgetKey = () => sessionStorage.removeItem(KEY);

/** `path` is relative, so that the page also works under a proxy's prefix. */
export function call(path, { headers, ...options }) {
  const authorization = hasKey() && { Authorization: `Bearer ${sessionStorage.getItem(KEY)}` };
  return fetch(path, { ...options, cache: "no-store", headers: { ...headers, ...authorization } });
}

/** Posts a request, and yields each event of its streamed reply. A refusal or an error event is thrown. */
export async function* stream(path, request, signal) {
  const response = await call(path, { method: "POST", body: JSON.stringify({ ...request, stream: true }), signal });
  if (!response.ok) throw new Error(await refusal(response));
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const events = (unfinished + chunk.value).split("\n\n");
    unfinished = events.pop();
    // A ping is a comment, with no data.
    for (const text of events.filter((text) => text.startsWith("data: "))) {
      const event = JSON.parse(text.slice("data: ".length));
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

/** A proxy's refusal is not JSON. */
async function refusal(response) {
  const body = await response.json().catch(() => null);
  return body?.error?.message ?? `the server answered with status ${response.status}`;
}
