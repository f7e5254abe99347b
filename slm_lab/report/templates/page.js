// Events are heard at the document, since a live page replaces what is in it.
document.addEventListener("click", ({ target }) => {
  if (target.matches(".sortable th button")) sortBy(target.parentElement);
  if (target.matches(".switch button")) show(target.dataset.view);
});
for (const kind of ["click", "focusin"]) {
  document.addEventListener(kind, ({ target }) => target.closest?.("tr[data-pick]") && pick(Number(target.closest("tr").dataset.pick)));
}
document.addEventListener("input", ({ target }) => target.closest(".filters") && filterRows(target.closest(".filters")));
document.addEventListener("toggle", ({ target }) => target.matches(".tools[open]") && target.parentElement.querySelector(".plot").data && fillTools(target), true);
// The place is kept for Back and for a reload, in which the browser itself scrolls the page.
for (const kind of ["click", "input", "toggle"]) {
  document.addEventListener(kind, () => history.replaceState({ ...remember(), anchor: null }, ""), kind === "toggle");
}
let width = innerWidth;
addEventListener("resize", () => width !== innerWidth && ((width = innerWidth), fitTables()));

function ago(milliseconds) {
  const seconds = Math.max(milliseconds / 1000, 0);
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= 2 * size) ?? [1, "second"];
  return new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / size), unit);
}

const clock = { lead: 0 }; // by how many milliseconds the reader's is ahead of the run's, once that is known

function tellAge() {
  for (const time of all("time.age")) {
    const age = Date.now() - clock.lead - Date.parse(time.dateTime);
    time.textContent = age > -5000 ? ago(age) : time.dateTime.slice(0, 19).replace("T", " ");
  }
}

// A command names the folder as it is now, wherever that has been moved.
function placeCommands() {
  if (location.protocol !== "file:" || location.host || /^\/\w:|%(?![0-7])/.test(location.pathname)) return;
  for (const span of all("[data-folder]")) {
    const path = decodeURIComponent(new URL(`${span.dataset.folder}/`, location).pathname).slice(0, -1);
    span.textContent = /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
  }
}

// The reader's place: what is open, sorted, filtered, scrolled and focused, each under a name that outlasts the element.
function named() {
  const counts = {};
  return new Map(all("main :is(header, section, figure, details, summary, .scrolls, .plot, th, a, button, [data-column]):not(.plot *, .tools div *)").map((element) => {
    const name = `${element.closest("[id]")?.id} ${element.closest("figure")?.querySelector("h3").textContent} ${element.tagName}`;
    return [`${name} ${(counts[name] = (counts[name] ?? 0) + 1)}`, element];
  }));
}

function remember() {
  const place = { ...shown, elements: {} };
  for (const [name, element] of named()) {
    const { top, bottom } = element.getBoundingClientRect();
    if (scrollY && element.matches("header, section, figure") && bottom > 0 && (top <= 0 || !place.anchor)) place.anchor = [name, top];
    const { open, scrollTop, scrollLeft } = element;
    const filter = element.matches("[data-column]") && element.value;
    const state = { open, scrollTop, scrollLeft, filter, sort: element.getAttribute("aria-sort"), focus: element === document.activeElement };
    if (Object.values(state).some(Boolean)) place.elements[name] = state;
  }
  return place;
}

async function arrange(place) {
  const elements = named();
  const kept = Object.entries(place?.elements ?? {}).filter(([name]) => elements.has(name)).map(([name, state]) => [elements.get(name), state]);
  for (const [element, { open, filter, sort }] of kept) {
    if (open) element.open = true;
    if (filter) element.value = filter;
    if (sort) sortBy(element, sort === "ascending" ? 1 : -1);
  }
  tellAge();
  placeCommands();
  fitTables();
  all(".filters").forEach(filterRows);
  shown.picked = place?.picked ?? null;
  document.querySelector(`tr[data-pick="${shown.picked}"]`)?.classList.add("picked");
  for (const [element, { scrollTop, scrollLeft, focus }] of kept) {
    element.scrollTo(scrollLeft, scrollTop);
    if (focus) element.focus({ preventScroll: true });
  }
  const anchor = elements.get(place?.anchor?.[0]);
  if (anchor) scrollBy(0, anchor.getBoundingClientRect().top - place.anchor[1]);
  await show(place?.view ?? "frame");
}

const before = history.state;
// A page that reloads itself is put back at its anchor, and only that once.
if (before?.attempt) {
  history.replaceState({ ...before, anchor: null, attempt: null }, "", before.address);
  addEventListener("load", () => setTimeout(() => (history.scrollRestoration = "auto")));
}
arrange(before);
setInterval(tellAge, 1000);
