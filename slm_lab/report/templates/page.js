// Draws each .plot from the JSON that follows it, and again when the switch picks another view.
const config = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
  toImageButtonOptions: { scale: 2 },
};
const touch = matchMedia("(pointer: coarse)").matches;
const buttons = document.querySelectorAll(".switch button");

async function show(view) {
  delete document.body.dataset.drawn;
  for (const button of buttons) button.setAttribute("aria-pressed", button.dataset.view === view);
  for (const plot of document.querySelectorAll(".plot")) {
    const views = JSON.parse(plot.nextElementSibling.textContent);
    const { data, layout } = views[view] ?? Object.values(views)[0];
    if (touch) layout.dragmode = false; // a finger on a figure must still scroll the page
    await Plotly.react(plot, data, layout, config);
  }
  document.body.dataset.drawn = view;
}

// A cell sorts by its data-value, or else by its text. Empty values stay last either way.
function sortBy(heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = heading.closest("table").tBodies[0];
  const key = ({ cells }) => cells[heading.cellIndex].dataset.value ?? cells[heading.cellIndex].textContent.trim();
  const order = (a, b) => (Number.isNaN(a - b) ? a.localeCompare(b, "en", { numeric: true }) : a - b);
  body.append(...[...body.rows].sort((a, b) => !key(a) - !key(b) || sign * order(key(a), key(b))));
}

for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
for (const button of buttons) button.addEventListener("click", () => show(button.dataset.view));
show("frame");
