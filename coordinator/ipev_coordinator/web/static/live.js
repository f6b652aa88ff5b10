// Keeps the marked part of a page up to date with HTML that the coordinator has already escaped.

const PAUSE_MS = 2000;
const part = document.querySelector("[data-live]");
let shown;

async function refresh() {
  const started = Date.now();
  if (!document.hidden) {
    const response = await fetch(part.dataset.live).catch(() => null);
    document.getElementById("offline").hidden = Boolean(response?.ok);
    if (response?.status === 401) return;
    const text = response?.ok ? await response.text() : shown;
    if (text !== shown) part.innerHTML = shown = text;
  }
  // A large study takes longer to plan, and so is asked for less often.
  setTimeout(refresh, PAUSE_MS + 5 * (Date.now() - started));
}

if (part) setTimeout(refresh, PAUSE_MS);
