// Requests to the inspector, and the key that they carry.

// Storage belongs to this port alone, and may be switched off.
export function stored(name, value) {
  try {
    if (value !== undefined) localStorage.setItem(name, value);
    return localStorage.getItem(name);
  } catch {
    return value ?? null;
  }
}

let key = stored("key");

async function request(path, options) {
  let response;
  try {
    response = await fetch(`api/${path}`, { ...options, headers: { Authorization: `Bearer ${key}`, "Content-Type": "application/json" } });
  } catch {
    throw Object.assign(new Error("the inspector does not answer"), { hint: "if redoubt ui has ended, run it again and open its new link" });
  }
  if (response.ok) return response.json();
  const body = await response.text();
  const { message, hint } = body.startsWith("{") ? JSON.parse(body) : { message: body };
  throw Object.assign(new Error(message), { hint, status: response.status });
}

// encoded is more of the query, for what URLSearchParams cannot hold.
export const get = (name, query, encoded = "") => request(`${name}?${new URLSearchParams(query)}${encoded}`);

export const post = (name, body) => request(name, { method: "POST", body: JSON.stringify(body) });

// unlock takes the key, or a ticket for it, out of the address.
export async function unlock() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!given.has("key") && !given.has("ticket")) return;
  history.replaceState(null, "", location.pathname);
  const granted = given.get("key") ?? (await post("key", { ticket: given.get("ticket") }).then((reply) => reply.key, () => null));
  if (granted) key = stored("key", encodeURIComponent(granted));
}
