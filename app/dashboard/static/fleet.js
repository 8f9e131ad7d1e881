// Keeps the page current. The server renders and escapes everything. This fetches the same address
// again and changes only what differs, so focus, typing, scrolling and selections stay.
(() => {
  "use strict";

  const ANSWER_MS = 10000;
  const TYPING_MS = 150;
  const byId = (id) => document.getElementById(id);
  const live = byId("live");
  let paused = false;
  let timer;
  let newest = 0;

  const isSame = (a, b) => a.nodeName === b.nodeName && a.id === b.id;
  const isBlank = (node) => node.nodeType === Node.TEXT_NODE && /^\n\s*$/.test(node.data);
  const parts = (node) =>
    [...node.childNodes].filter((child) => node.closest("pre") || !isBlank(child));

  function update(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
      return;
    }
    if (old.isEqualNode(fresh) || old.matches("input, button")) return;
    for (const { name } of [...old.attributes]) {
      // The reader opens and closes a <details>, not the server.
      if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    updateChildren(old, fresh);
  }

  function updateChildren(old, fresh) {
    const wanted = parts(fresh);
    const ids = new Set(wanted.map((node) => node.id));
    // Moving an element takes its focus away, so those that have gone are removed first.
    for (const child of [...old.children]) {
      if (child.id && !ids.has(child.id)) child.remove();
    }
    const spare = parts(old);
    for (const node of wanted) {
      const place = spare.findIndex((child) => isSame(child, node));
      if (place < 0) {
        old.insertBefore(node, spare[0] ?? null);
        continue;
      }
      if (place > 0) old.insertBefore(spare[place], spare[0]);
      update(spare.splice(place, 1)[0], node);
    }
    for (const child of spare) child.remove();
  }

  async function fetchPage() {
    // The address is rebuilt because fetch refuses one that holds a login.
    const address = location.origin + location.pathname + location.search;
    const answer = await fetch(address, { signal: AbortSignal.timeout(ANSWER_MS) });
    return new DOMParser().parseFromString(await answer.text(), "text/html");
  }

  async function refresh() {
    const turn = ++newest;
    const page = await fetchPage().catch(() => null);
    if (turn !== newest) return;
    const fresh = page?.getElementById("live");
    if (fresh) updateChildren(live, fresh);
    document.title = fresh ? page.title : "Out of date · Flower";
    byId("offline").hidden = Boolean(fresh);
    live.classList.toggle("stale", !fresh);
    showState();
    if (!paused && !document.hidden) refreshIn(live.dataset.seconds * 1000);
  }

  function cancel() {
    newest++;
    clearTimeout(timer);
  }

  function refreshIn(ms) {
    cancel();
    timer = setTimeout(refresh, ms);
  }

  function showState() {
    const online = byId("offline").hidden;
    const dot = byId("pause").firstElementChild;
    dot.classList.toggle("status-dot-live", online && !paused);
    dot.classList.toggle("status-dot-error", !online);
    const state = online ? "Live" : "Offline";
    byId("pause-label").textContent = paused ? "Paused · resume" : `${state} · pause`;
  }

  function search() {
    const given = [...new FormData(byId("search-form"))].filter(([, value]) => value);
    const query = given.length ? `?${new URLSearchParams(given)}` : "";
    history.replaceState(null, "", new URL(location.pathname + query, document.URL));
    refreshIn(TYPING_MS);
  }

  async function copy(button) {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    // Over plain HTTP a browser offers no clipboard. The command is then left selected.
    const copied = await navigator.clipboard?.writeText(command.textContent).then(
      () => true,
      () => false,
    );
    button.textContent = byId("announcement").textContent = copied ? "Copied" : "Press Ctrl-C";
    setTimeout(() => {
      button.textContent = "Copy";
      byId("announcement").textContent = "";
    }, 2000);
  }

  byId("pause").hidden = false;
  byId("pause").addEventListener("click", () => {
    paused = !paused;
    showState();
    if (paused) cancel();
    else refreshIn(0);
  });
  live.addEventListener("click", ({ target }) => {
    if (target.matches("[data-copy]")) copy(target);
  });
  live.addEventListener("input", ({ target }) => {
    if (target.form?.id === "search-form") search();
  });
  live.addEventListener("submit", (event) => {
    if (event.target.id === "search-form") event.preventDefault();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && byId("search") && !event.target.matches("input, select")) {
      event.preventDefault();
      byId("search").focus();
    }
  });
  document.addEventListener("visibilitychange", () => {
    if (!document.hidden && !paused) refreshIn(0);
  });
  // A quick user types before this script has loaded.
  if (byId("search")?.value !== byId("search")?.defaultValue) search();
  else refreshIn(live.dataset.seconds * 1000);
})();
