// @ts-check
// Keeps a page current: fetches it again, and replaces each live part that the server now renders differently.

const PERIOD = 1000;

/** @param {ParentNode} page */
const liveParts = (page) => [...page.querySelectorAll("[data-live]")];
const rendered = new Map(liveParts(document).map((part) => [part.id, part.innerHTML]));

function tellAges() {
  for (const time of document.querySelectorAll("time[datetime]")) {
    const seconds = Math.max(0, (Date.now() - Date.parse(time.getAttribute("datetime") ?? "")) / 1000);
    const [unit, length] = seconds < 120 ? ["s", 1] : seconds < 7200 ? ["min", 60] : seconds < 172800 ? ["h", 3600] : ["days", 86400];
    time.textContent = `${Math.floor(seconds / length)} ${unit} ago`;
  }
}

/**
 * A link keeps the keyboard's focus, and a body that was unfolded stays so. A form does not: it was for the old state.
 * @param {Element} part
 * @param {string} markup
 */
function replace(part, markup) {
  const focused = part.contains(document.activeElement) ? document.activeElement?.getAttribute("href") : null;
  const bodies = () => [...part.querySelectorAll("details:not([name])")];
  const unfolded = bodies().map((body) => body.hasAttribute("open"));
  part.innerHTML = markup;
  bodies().forEach((body, place) => body.toggleAttribute("open", unfolded[place] ?? false));
  [...part.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
  rendered.set(part.id, markup);
}

async function refresh() {
  const deadline = new AbortController();
  setTimeout(() => deadline.abort(), 10 * PERIOD);
  const response = await fetch(location.href, { signal: deadline.signal });
  if (!response.ok) throw new Error(response.statusText);
  for (const fresh of liveParts(new DOMParser().parseFromString(await response.text(), "text/html"))) {
    const part = document.getElementById(fresh.id);
    if (part && rendered.has(fresh.id) && rendered.get(fresh.id) !== fresh.innerHTML) replace(part, fresh.innerHTML);
  }
}

async function follow() {
  const began = Date.now();
  if (!document.hidden) {
    const isLive = await refresh().then(() => true, () => false);
    const status = document.getElementById("connection");
    const words = isLive ? "Live" : "Out of date; reconnecting";
    if (status && status.textContent !== words) Object.assign(status, { textContent: words, className: isLive ? "good" : "bad" });
    tellAges();
  }
  // A page that is slow to make is asked for less often.
  setTimeout(follow, Math.max(PERIOD, Math.min(5 * (Date.now() - began), 10 * PERIOD)));
}

document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !(event.target instanceof Element && event.target.matches("input, textarea, select"))) {
    event.preventDefault();
    document.getElementById("search")?.focus();
  }
});

// The response to a second click would hide that to the first.
document.addEventListener("submit", (event) => {
  const button = event.submitter;
  button?.setAttribute("disabled", "");
  setTimeout(() => button?.removeAttribute("disabled"), 10 * PERIOD);
});

tellAges();
if (rendered.size > 0) follow();
