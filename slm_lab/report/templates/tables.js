// A cell sorts and filters by its data-value, or else by its text.
const valueOf = (cell) => cell.dataset.value ?? cell.textContent.trim();

// Empty values stay last either way.
function sortBy(heading, sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1) {
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const key = ({ cells }) => valueOf(cells[heading.cellIndex]);
  const { compare } = new Intl.Collator("en", { numeric: true });
  const order = (a, b) => (Number.isNaN(a - b) ? compare(a, b) : a - b);
  body.append(...[...body.rows].sort((a, b) => !key(a) - !key(b) || sign * order(key(a), key(b))));
}

// Whether `text` is made of whole `tags`, with commas or spaces between them. A tag may itself hold either.
function isMadeOf(text, tags) {
  const rest = text.replace(/^[\s,]+/, "");
  const isNext = (tag) => tag && rest.startsWith(tag) && /^($|[\s,])/.test(rest.slice(tag.length));
  return !rest || tags.some((tag) => isNext(tag) && isMadeOf(rest.slice(tag.length), tags));
}

function passes(input, cell) {
  const value = valueOf(cell);
  const wanted = input.value.trim().toLowerCase();
  if (cell.dataset.tags) return isMadeOf(wanted, JSON.parse(cell.dataset.tags).map((tag) => tag.trim().toLowerCase()));
  if (!input.dataset.bound) return value.toLowerCase().includes(wanted);
  const [have, bound] = input.type === "number" ? [Number(value), Number(wanted)] : [value.slice(0, 10), wanted];
  return value !== "" && (input.dataset.bound === "least" ? have >= bound : have <= bound);
}

function filterRows(form) {
  const inputs = all("[data-column]", form).filter((input) => input.value);
  const rows = all("tbody tr", form.parentElement);
  for (const row of rows) row.hidden = !inputs.every((input) => passes(input, row.cells[input.dataset.column]));
  form.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
}

// A table that is too wide for a phone or for paper lists each row's cells under their headings.
function fitTables() {
  for (const table of all("table")) {
    const names = all("thead th", table).map((heading) => heading.innerText.replace(/\s+/g, " "));
    for (const cell of all("td:not([data-label])", table)) cell.dataset.label = names[cell.cellIndex];
    table.classList.remove("stacked");
    const isTooWide = innerWidth <= 720 && table.parentElement.scrollWidth > table.parentElement.clientWidth;
    table.classList.toggle("stacked", isTooWide && !table.matches(".matrix")); // which scrolls sideways instead
    table.classList.toggle("broad", names.length > 10);
  }
}
