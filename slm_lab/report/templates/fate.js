// A live page was written while its run was running, and says so only once it has seen that this is still true.
const FATES = {
  unknown: { status: "unfinished", note: " · checking whether it has stopped" },
  cutOff: { status: "unfinished", note: " · this copy of the page gets no updates" },
  alive: { status: "running", note: " · updating live" },
  gone: { status: "killed", note: "" },
};

function tellFate(fate) {
  const { status, note } = FATES[fate];
  for (const badge of document.querySelectorAll(".status.running, .status.guessed")) {
    badge.className = `status guessed ${status}`;
    setText(badge.firstChild, status);
  }
  for (const line of document.querySelectorAll("header .headline, .key-figures dd")) {
    line.written ??= line.firstChild?.data ?? "";
    if (line.written) setText(line.firstChild, line.written.replace(/(?<=\d )running\b/g, status)); // as in "2 running"
  }
  document.querySelector("#following").textContent = note;
  document.querySelector("#killed").hidden = fate !== "gone";
  document.body.dataset.fate = fate;
}

// Writing the same text again would undo the reader's selection.
function setText(node, text) {
  if (node.data !== text) node.data = text;
}

tellFate("unknown");
