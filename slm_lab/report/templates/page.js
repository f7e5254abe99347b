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

for (const button of buttons) button.addEventListener("click", () => show(button.dataset.view));
show("frame");
