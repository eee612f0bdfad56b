// What the browser app asks of a page. This runs in an isolated world, which shares only the DOM with the page's scripts.

const address = () => location.href;

// calm returns once the page has not changed for a moment, or after two seconds.
const calm = () => new Promise((resolve) => {
  const done = () => { observer.disconnect(); resolve(); };
  let quiet = setTimeout(done, 100);
  const observer = new MutationObserver(() => { clearTimeout(quiet); quiet = setTimeout(done, 100); });
  observer.observe(document, { childList: true, characterData: true, subtree: true });
  setTimeout(done, 2000);
});

function content(limit) {
  const root = document.body ?? document.documentElement;
  const text = (root?.innerText ?? root?.textContent ?? "").trim();
  const markdown = root ? blocks(root).join("\n\n") : "";
  return {
    url: address(), title: document.title.slice(0, 4096), text: text.slice(0, limit), markdown: markdown.slice(0, limit),
    truncated: Math.max(text.length, markdown.length) > limit,
  };
}

function extract(selector, limit) {
  const element = document.querySelector(selector);
  if (!element) return null;
  const text = element.matches("input, textarea, select") ? element.value : (element.innerText ?? element.textContent).trim();
  return { text: text.slice(0, limit), truncated: text.length > limit };
}

// aim returns a point at which a click would reach the first match that is shown.
function aim(selector) {
  const element = [...document.querySelectorAll(selector)].find((each) => each.checkVisibility({ visibilityProperty: true }));
  if (!element || element.disabled) return null;
  element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
  for (const box of element.getClientRects()) {
    const x = (Math.max(box.left, 0) + Math.min(box.right, innerWidth)) / 2;
    const y = (Math.max(box.top, 0) + Math.min(box.bottom, innerHeight)) / 2;
    const hit = document.elementFromPoint(x, y);
    if (!element.contains(hit) && hit?.closest("label")?.control !== element) continue;
    // A session has one tab.
    for (const leader of [hit.closest("a[target]"), hit.closest("button, input")?.form]) {
      if (leader?.getAttribute("target") === "_blank") leader.setAttribute("target", "_self");
    }
    return { x, y };
  }
  return null;
}

// Markdown is made from what is shown, in the order in which it is.

function children(node) {
  const assigned = node instanceof HTMLSlotElement ? node.assignedNodes({ flatten: true }) : [];
  const all = assigned.length ? assigned : [...(node.shadowRoot ?? node).childNodes];
  const closed = node instanceof HTMLDetailsElement && !node.open;
  return all.filter((child) => closed ? child.localName === "summary" : child instanceof Text || (child instanceof Element && isShown(child)));
}

function isShown(element) {
  const style = getComputedStyle(element);
  return style.display !== "none" && style.visibility !== "hidden" && !element.matches("script, style, noscript, template, svg, canvas, iframe, video, audio");
}

const isBlock = (node) => node instanceof Element && !node.matches("a[href], img, input, select, textarea, button, br") &&
  (!/^(inline|contents|ruby|math)/.test(getComputedStyle(node).display) || node.firstElementChild && node.querySelector("p, div, ul, ol, table, pre, h1, h2, h3") ||
    node.shadowRoot || node.localName === "slot");

const plain = (text) => text.replace(/\s+/g, " ").replace(/[\\`*[\]]|<(?=[a-z/!])|(?<![\p{L}\p{N}])_|_(?![\p{L}\p{N}])/giu, "\\$&");
const oneLine = (node) => blocks(node).join(" ").replace(/\s*\n\s*/g, " ");
const destination = (url) => url.replace(/[()\s]/g, (c) => "%" + c.charCodeAt(0).toString(16).padStart(2, "0"));
const fence = (text, least) => "`".repeat((text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), least));

// around keeps the spaces at the ends of text outside its marks, where Markdown needs them.
function around(text, open, close = open) {
  const core = text.trim();
  return core ? (/^\s/.test(text) ? " " : "") + open + core + close + (/\s$/.test(text) ? " " : "") : text;
}

function inline(node) {
  if (node instanceof Text) return plain(node.data);
  const inner = () => children(node).map((child) => isBlock(child) ? ` ${inline(child)} ` : inline(child)).join("");
  switch (node.localName) {
    case "br": return "\n";
    case "b": case "strong": return around(inner(), "**");
    case "i": case "em": return around(inner(), "*");
    case "s": case "del": return around(inner(), "~~");
    case "code": case "kbd": case "samp": {
      const text = node.textContent.replace(/\s+/g, " "), gap = text.includes("`") ? " " : "";
      return around(text, fence(text, 1) + gap, gap + fence(text, 1));
    }
    case "a": {
      const text = inner() || plain(node.ariaLabel ?? node.title);
      const link = /^(https?|mailto|tel):/.test(node.href) ? around(text, "[", `](${destination(node.href)})`) : text;
      return getComputedStyle(node).display === "inline" ? link : ` ${link} `;
    }
    case "img": return node.alt ? `![${plain(node.alt)}](${/^https?:/.test(node.src) ? destination(node.src) : ""})` : "";
    case "button": return around(` ${inner().trim() || plain(node.ariaLabel ?? "")} `, "[button: ", "]");
    case "select": return ` [select: ${plain([...node.selectedOptions].map((option) => option.label).join(", "))}] `;
    case "textarea": return ` [input: ${plain(node.value || node.placeholder || node.name)}] `;
    case "input":
      if (node.type === "checkbox" || node.type === "radio") return node.checked ? " [x] " : " [ ] ";
      if (["submit", "button", "reset"].includes(node.type)) return ` [button: ${plain(node.value || node.type)}] `;
      return ` [input: ${plain((node.type !== "password" && node.value) || node.placeholder || node.name)}] `;
    default: return inner();
  }
}

// blocks returns the paragraphs and such that are in a node.
function blocks(node) {
  const found = [];
  let run = "";
  const endRun = () => {
    const lines = run.split("\n").map((line) => line.replace(/ +/g, " ").trim()).filter(Boolean);
    // Text must not pass for a heading, a quotation or a list.
    if (lines.length) found.push(lines.map((line) => line.replace(/^(#+ |>|[-+] )/, "\\$1").replace(/^(\d+)\. /, "$1\\. ")).join("  \n"));
    run = "";
  };
  for (const child of children(node)) {
    if (isBlock(child)) {
      endRun();
      for (const each of block(child)) if (each) found.push(each);
    } else {
      run += inline(child);
    }
  }
  endRun();
  return found;
}

function block(element) {
  const name = element.localName;
  if (/^h[1-6]$/.test(name)) return [around(oneLine(element), "#".repeat(name[1]) + " ", "")];
  switch (name) {
    case "hr": return ["---"];
    case "pre": {
      const text = element.innerText.replace(/\n+$/, "");
      const language = /\blang(?:uage)?-([\w+#-]+)/.exec(`${element.className} ${element.querySelector("code")?.className}`)?.[1] ?? "";
      return [text && `${fence(text, 3)}${language}\n${text}\n${fence(text, 3)}`];
    }
    case "blockquote": return [blocks(element).join("\n\n").replace(/^(?=.)/gm, "> ").replace(/\n\n/g, "\n>\n")];
    case "ul": case "ol": case "menu": return [list(element)];
    case "table": return element.querySelector("table") || !element.rows.length ? blocks(element) : table(element); // one with more inside is for layout
    default: return blocks(element);
  }
}

function list(element) {
  let number = element.start;
  return children(element).filter((item) => item instanceof Element).map((item) => {
    const mark = element.localName === "ol" ? `${number++}. ` : "- ";
    const text = (item.localName === "li" ? blocks(item) : block(item)).join("\n");
    return text && mark + text.replaceAll("\n", "\n" + " ".repeat(mark.length));
  }).filter(Boolean).join("\n");
}

function table(element) {
  const cell = (each) => [oneLine(each).replaceAll("|", "\\|"), ...Array(Math.min(each.colSpan, 50) - 1).fill("")];
  const rows = [...element.rows].filter(isShown).map((row) => [...row.cells].filter(isShown).flatMap(cell));
  const width = rows.reduce((most, row) => Math.max(most, row.length), 0);
  rows.splice(1, 0, Array(width).fill("---"));
  const lines = rows.map((row) => `| ${Array.from({ length: width }, (_, i) => row[i] ?? "").join(" | ")} |`);
  return [element.caption && oneLine(element.caption), width && lines.join("\n")];
}
