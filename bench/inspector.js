// What inspector_linux.go does in the page. Each action returns the milliseconds until a frame shows its result.

const ROW = 52;
const one = (selector) => document.querySelector(selector);
const frame = () => new Promise(requestAnimationFrame);
const shows = (selector, text) => [...document.querySelectorAll(selector)].find((e) => e.textContent.includes(text));
const rowOf = (call) => shows(".row", `SEED=${call};`);

async function until(holds) {
  do await frame(); while (!holds());
  return performance.now();
}

async function timed(act, holds) {
  const began = await until(() => true);
  act();
  return (await until(holds)) - began;
}

const loaded = (calls) => until(() => shows(".output", `report-${calls}-end`));

const jump = (call) => timed(() => (one(".list").scrollTop = (call - 1) * ROW), () => rowOf(call));

async function open(call) {
  await jump(call);
  return timed(() => rowOf(call).click(), () => shows(".output", `report-${call}-end`));
}

async function filter(failed) {
  const took = await timed(() => shows(".chips button", "Failed").click(), () => one(".tally").textContent === `${failed.toLocaleString("en")} steps`);
  await timed(() => shows(".chips button", "Steps").click(), () => one(".row.ok"));
  return took;
}

function search(call) {
  const type = () => Object.assign(one("input[type=search]"), { value: `report-${call}-end` }).dispatchEvent(new Event("input"));
  return timed(type, () => one(".tally").textContent === "1 step" && rowOf(call));
}

async function scroll() {
  const [list, frames] = [one(".list"), []];
  let [blank, last] = [0, await until(() => true)];
  while (frames.length < 300) {
    list.scrollTop -= 100;
    const now = await until(() => true);
    frames.push(now - last);
    last = now;
    if (!one(`.row[aria-posinset="${Math.floor(list.scrollTop / ROW) + 1}"]`)) blank++;
  }
  return { frames, blank };
}
