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

function filterRows(form) {
  const passes = (input, value) => {
    if (!input.dataset.bound) return value.toLowerCase().includes(input.value.trim().toLowerCase());
    const [have, bound] = input.type === "number" ? [Number(value), Number(input.value)] : [value.slice(0, 10), input.value];
    return value !== "" && (input.dataset.bound === "least" ? have >= bound : have <= bound);
  };
  const inputs = all("[data-column]", form).filter((input) => input.value);
  const rows = all("tbody tr", form.parentElement);
  for (const row of rows) row.hidden = !inputs.every((input) => passes(input, valueOf(row.cells[input.dataset.column])));
  form.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length} shown`;
}

// A table that is too wide for a phone or for paper lists each row's cells under their headings.
function fitTables() {
  for (const table of all("table")) {
    const names = all("thead th", table).map((heading) => heading.innerText.replace(/\s+/g, " "));
    for (const cell of all("td:not([data-label])", table)) cell.dataset.label = names[cell.cellIndex];
    table.classList.remove("stacked");
    table.classList.toggle("stacked", innerWidth <= 720 && table.parentElement.scrollWidth > table.parentElement.clientWidth);
    table.classList.toggle("broad", names.length > 10);
  }
}
