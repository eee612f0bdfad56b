// Values as people read them.

// The server sends a text that is not UTF-8 as {base64}.
export const bytesOf = (value) => (value?.base64 ? Uint8Array.from(atob(value.base64), (c) => c.charCodeAt(0)) : new TextEncoder().encode(value ?? ""));

export const text = (value) => (value?.base64 ? new TextDecoder().decode(bytesOf(value)) : String(value ?? ""));

export const number = (n) => n.toLocaleString("en");

export const count = (n, thing, things = `${thing}s`) => `${number(n)} ${n === 1 ? thing : things}`;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const scaled = bytes / 1024 ** power;
  return `${scaled.toFixed(power && scaled < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function duration(nanoseconds) {
  const seconds = nanoseconds / 1e9;
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  return whole < 3600 ? `${Math.floor(whole / 60)} min ${whole % 60} s` : `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

export function clock(time) {
  const date = new Date(time);
  return (date.toDateString() === new Date().toDateString() ? timeOfDay : dayAndTime).format(date);
}

export function ago(time) {
  const minutes = (Date.now() - new Date(time)) / 60_000;
  if (minutes < 1) return "now";
  if (minutes < 60) return `${Math.floor(minutes)} min`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} d`;
}

export const oneLine = (title) => title.trim().replace(/\s*\n\s*/g, " ⏎ ");

export const shortPath = (path, home) => (home && `${path}/`.startsWith(`${home}/`) ? `~${path.slice(home.length)}` : path);
