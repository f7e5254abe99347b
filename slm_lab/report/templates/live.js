// Follows a run through two scripts in its folder: the page's twin calls follow(), and the run's pulse calls pulse().
const { twin: twinFile, pulse: pulseFile, key } = document.body.dataset;
const { stamp } = document.documentElement.dataset;
const heard = { answers: 0, askedAt: 0, beat: undefined, at: 0, hasMoved: false, pages: {}, change: undefined };
let isReloading = false;

const writtenAt = (within) => within.querySelector("time.age").dateTime;
const isBusy = () => !getSelection().isCollapsed || !document.body.dataset.drawn;

// Resolves to whether the script answered. A server may send some other page for a file that it lacks.
function load(file) {
  const answers = heard.answers;
  return new Promise((done) => {
    const script = make("script", { src: `${file}?${Date.now()}` });
    script.onload = script.onerror = () => {
      script.remove();
      done(heard.answers > answers);
    };
    document.head.append(script);
  });
}

// Hears the stamp that this page now has on disk, and its contents if it is live.
function follow(newStamp, contents) {
  heard.answers += 1;
  if (isBusy()) heard.change = undefined;
  else if (newStamp !== stamp) reloadOnce(`${writtenAt(document)} ${newStamp}`);
  else if (contents) replaceContents(make("template", { innerHTML: contents }).content);
}

// A copy under another name stays as it is, so it must not try again.
function reloadOnce(attempt) {
  if (before?.attempt === attempt) return;
  isReloading = true;
  // A server's dates have whole seconds, so without a new query it might call the old page unchanged.
  const address = new URL(location);
  if (address.protocol !== "file:") address.searchParams.set("written", Date.now());
  history.scrollRestoration = "manual";
  history.replaceState({ ...remember(), attempt, address: location.href }, "", address);
  location.reload();
}

function replaceContents(fresh) {
  if (writtenAt(fresh) === writtenAt(document)) return;
  const place = remember();
  const old = named();
  document.querySelector("main").replaceChildren(fresh);
  tellFate(document.body.dataset.fate);
  for (const [name, element] of named()) {
    if (element.matches(".plot") && old.get(name)?.matches(".plot")) {
      old.get(name).style.cssText = element.style.cssText;
      element.replaceWith(old.get(name)); // which keeps its zoom and its hidden lines
    }
  }
  for (const plot of old.values()) if (plot.matches(".plot") && !plot.isConnected) Plotly.purge(plot);
  arrange(place);
}

// Hears the time on the run's own clock, which is null once it has ended, and when each live page last changed.
function pulse(beat, pages) {
  heard.answers += 1;
  heard.pages = pages;
  const wasListening = Date.now() - heard.askedAt < 10000; // after a sleep, even a new beat may be long past
  heard.askedAt = Date.now();
  if (beat === heard.beat) return;
  heard.hasMoved = beat !== null && wasListening;
  heard.beat = beat;
  heard.at = performance.now();
  if (heard.hasMoved) clock.lead = Date.now() - 1000 * beat;
}

// The reader's clock may differ from the run's, so only a beat that moves shows life, and only one that stands shows death.
function fate() {
  if (heard.beat === null) return "cutOff";
  const stillSeconds = (performance.now() - heard.at) / 1000;
  const looksOld = !heard.hasMoved && Date.now() / 1000 - heard.beat > 15;
  if (stillSeconds > (looksOld ? 4.5 : 15)) return "gone";
  return heard.hasMoved ? "alive" : "unknown";
}

async function listenToPulse() {
  const isReached = await load(pulseFile);
  const change = heard.pages[key] ?? heard.beat;
  if (isReached && change !== heard.change) {
    heard.change = change;
    if (!(await load(twinFile))) heard.change = undefined;
  }
  if (!isReloading) tellFate(isReached ? fate() : "cutOff");
}

// A copy that was taken out of its folder gets no answer, and does not ask again.
(async function listen() {
  if (pulseFile) await listenToPulse();
  else if (!document.hidden || !heard.answers) await load(twinFile);
  if (heard.answers && !isReloading) setTimeout(listen, pulseFile ? 1000 : 2000);
})();
