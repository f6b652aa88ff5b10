// Keeps the marked part of a page up to date with HTML that the coordinator has already escaped.

const PAUSE_MS = 2000;
const live = document.querySelector("[data-live]");

// What has not changed stays, and so do the reader's focus, selection and place.
function update(shown, fresh) {
  const [old, now] = [[...shown.childNodes], [...fresh.childNodes]];
  if (old.length !== now.length) return shown.replaceChildren(...now);
  old.forEach((node, place) => {
    if (node.cloneNode().isEqualNode(now[place].cloneNode())) update(node, now[place]);
    else node.replaceWith(now[place]);
  });
}

function show(text) {
  const page = new DOMParser().parseFromString(text, "text/html");
  const focused = document.activeElement;
  update(live, page.getElementById("live"));
  document.title = page.title || document.title;
  if (!focused.isConnected) [...live.querySelectorAll("a")].find((link) => link.href === focused.href)?.focus();
}

async function refresh() {
  const started = Date.now();
  if (!document.hidden) {
    const response = await fetch(live.dataset.live || location.href).catch(() => null);
    const text = response?.ok && (await response.text().catch(() => null));
    const isSignedOut = response?.status === 401;
    document.getElementById("signed-out").hidden = !isSignedOut;
    document.getElementById("offline").hidden = Boolean(text) || isSignedOut;
    if (isSignedOut) return;
    if (text) show(text);
  }
  // A large study takes longer to plan, and so is asked for less often.
  setTimeout(refresh, PAUSE_MS + 5 * (Date.now() - started));
}

if (live) {
  live.addEventListener("click", (event) => event.target.matches("[data-reload]") && location.reload());
  setTimeout(refresh, PAUSE_MS);
}
