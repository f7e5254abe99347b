// Draws each .plot from the JSON that follows it, and again when the switch picks another view.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const shown = { view: "frame", picked: null };

function saveFigure(plot, format) {
  const title = `${document.querySelector("h1").firstChild.textContent.trim()}: ${plot.dataset.title}`;
  const layout = structuredClone(plot.layout);
  layout.title = { text: make("p", {}, title).innerHTML, x: 0.02 };
  layout.margin = { ...layout.margin, t: 70, r: 24 };
  layout.showlegend ||= plot.data.some((trace) => trace.name);
  if (!layout.yaxis.title.text && !layout.yaxis.tickvals) layout.yaxis.title.text = make("p", {}, plot.dataset.title).innerHTML;
  const filename = title.replace(/[^\p{L}\p{N}-]+/gu, "_").slice(0, 100);
  const height = Math.max(500, plot.offsetHeight);
  Plotly.downloadImage({ data: plot.data, layout }, { format, filename, width: 800, height, scale: format === "png" ? 2 : 1 });
}

// What the legend and the toolbar do, for a keyboard or a finger.
function fillTools(tools) {
  const plot = tools.parentElement.querySelector(".plot");
  const boxes = plot.data.filter((trace) => trace.name && trace.showlegend !== false).map((trace) => {
    const mates = plot.data.flatMap((one, i) => (one === trace || (one.legendgroup ?? 0) === (trace.legendgroup ?? 1) ? [i] : []));
    const onchange = ({ target }) => Plotly.restyle(plot, { visible: target.checked || "legendonly" }, mates).then(() => keepHidden(plot));
    const name = new DOMParser().parseFromString(trace.name, "text/html").body.textContent;
    return make("label", {}, make("input", { type: "checkbox", checked: trace.visible !== "legendonly", onchange }), name);
  });
  const savers = ["png", "svg"].map((format) => make("button", { onclick: () => saveFigure(plot, format) }, `Save ${format.toUpperCase()}`));
  tools.lastElementChild.replaceChildren(...boxes, ...savers);
}

const traceKey = (trace) => `${trace.legendgroup} ${trace.name}`;
const keepHidden = (plot) => (plot.hiddenBefore = new Map(plot.data.map((trace) => [traceKey(trace), trace.visible])));

// The part of a search's lines that belongs to one trial.
function pickedTrace(data) {
  const own = (axis) => data.flatMap((trace) => trace[axis].filter((_, i) => trace.customdata?.[i] === shown.picked));
  const line = { color: "#1c2733", width: 3 };
  return { type: "scatter", mode: "lines+markers", marker: { size: 4 }, name: `Trial ${shown.picked}`, x: own("x"), y: own("y"), line };
}

async function draw(plot) {
  const views = JSON.parse(plot.nextElementSibling.textContent);
  const { data, layout } = views[shown.view] ?? Object.values(views)[0];
  if (shown.picked !== null && plot.closest(".pickable")) data.push(pickedTrace(data));
  if (plot.data) keepHidden(plot);
  for (const trace of data) trace.visible = plot.hiddenBefore?.get(traceKey(trace)) ?? trace.visible;
  if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false; // a finger on a figure must still scroll the page
  const saver = (format, icon) => ({ name: `Save ${format.toUpperCase()}`, icon, click: () => saveFigure(plot, format) });
  const buttons = [saver("png", Plotly.Icons.camera), saver("svg", Plotly.Icons.disk), "zoom2d", "pan2d", "resetScale2d"];
  await Plotly.react(plot, data, { ...layout, uirevision: shown.view }, { responsive: true, displaylogo: false, modeBarButtons: [buttons] });
  for (const button of all(".modebar-btn", plot)) button.tabIndex = -1;
}

async function show(view) {
  delete document.body.dataset.drawn;
  shown.view = view;
  for (const button of all(".switch button")) button.setAttribute("aria-pressed", button.dataset.view === view);
  for (const plot of all(".plot")) {
    if (window.Plotly) await draw(plot);
    else plot.textContent = "The file plotly.min.js is missing. Run `slm-lab report` to write it again.";
  }
  for (const tools of all(".tools[open]")) if (!tools.contains(document.activeElement)) fillTools(tools);
  document.body.dataset.drawn = view;
}

function pick(trial) {
  if (trial === shown.picked) return;
  shown.picked = trial;
  for (const row of all("tr[data-pick]")) row.classList.toggle("picked", Number(row.dataset.pick) === trial);
  all(".pickable .plot").forEach(draw);
}

// Paper is narrower than the window, and plotly cannot redraw in time, so the drawings are scaled.
addEventListener("beforeprint", () => {
  for (const svg of all(".main-svg")) svg.setAttribute("viewBox", `0 0 ${svg.getAttribute("width")} ${svg.getAttribute("height")}`);
});
addEventListener("afterprint", () => all(".main-svg").forEach((svg) => svg.removeAttribute("viewBox")));
