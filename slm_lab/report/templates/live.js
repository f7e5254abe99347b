// Follows a run through the scripts that report/live.py writes: one calls pulse(), and the other follow().
const { pulse: pulseFile, key } = document.body.dataset;
const writtenAt = () => document.querySelector("time.age").dateTime;
const heard = { beat: undefined, at: Date.now(), changed: undefined };

function load(file) {
  return new Promise((done) => {
    const script = make("script", { src: `${file}?${Date.now()}` });
    script.onload = script.onerror = ({ type }) => (script.remove(), done(type === "load"));
    document.head.append(script);
  });
}

function follow(contents) {
  const fresh = make("template", { innerHTML: contents }).content;
  if (Date.parse(fresh.querySelector("time.age").dateTime) <= Date.parse(writtenAt())) return;
  const [place, old] = [remember(), named()];
  document.querySelector("main").replaceChildren(fresh);
  for (const [name, element] of named()) {
    if (element.matches(".plot") && old.get(name)?.matches(".plot")) {
      old.get(name).style.cssText = element.style.cssText;
      element.replaceWith(old.get(name)); // which keeps its zoom and its hidden lines
    }
  }
  for (const plot of old.values()) if (plot.matches(".plot") && !plot.isConnected) Plotly.purge(plot);
  arrange(place);
}

function pulse(beat, pages) {
  if (beat !== heard.beat) Object.assign(heard, { beat, at: Date.now() });
  const busy = !getSelection().isCollapsed || !document.body.dataset.drawn;
  if (!(key in pages)) {
    // Its last form has been written. One reload is enough to see that, unless the whole run has ended since.
    const attempt = `${writtenAt()} ${beat === null}`;
    if ((heard.changed || before?.attempt !== attempt) && !busy) {
      history.scrollRestoration = "manual";
      history.replaceState({ ...remember(), attempt }, "");
      location.reload();
    }
  } else if (pages[key] !== heard.changed && !busy) {
    heard.changed = pages[key];
    load(pulseFile.replace(/pulse\.js$/, `live/${key}.js`));
  }
}

// Its clock may not be ours, so an old beat counts only once it has been seen to stand still.
function tellFate(reached) {
  const still = (Date.now() - heard.at) / 1000;
  const gone = reached && heard.beat !== null && (still > 15 || (still > 4.5 && Date.now() / 1000 - heard.beat > 15));
  document.querySelector("#killed").hidden = !gone;
  document.querySelector("#following").textContent = !reached || heard.beat === null ? " · this copy cannot follow the run" : gone ? "" : " · following the run";
  for (const status of all(gone ? ".status.running" : ".status.killed.guessed")) {
    status.className = gone ? "status killed guessed" : "status running";
    status.textContent = gone ? "killed" : "running";
  }
}

(async function listen() {
  tellFate(await load(pulseFile));
  setTimeout(listen, 1000);
})();
