// File names and labels are only ever set as textContent, so they cannot become markup.

const KEPT_RESULTS = 20;
const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
const percent = (share) => `${(100 * share).toFixed(1)}%`;

function ask(path, options = {}) {
  const token = byId("token").value.trim();
  return fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
}

async function showModel() {
  const health = await (await ask("health")).json();
  const locked = health.version === undefined;
  byId("unlock").hidden = !locked;
  byId("stale").hidden = !health.problem;
  byId("stale").textContent = `The registry's live version is not being served: ${health.problem}`;
  byId("model").textContent = locked
    ? ""
    : `version ${health.version} · ${health.size[0]} high x ${health.size[1]} wide · ` +
      `${health.labels.length} classes · ${health.engine}`;
  return !locked;
}

function showAnswer(card, { version, predictions: [answer] }) {
  const ranked = Object.entries(answer.probabilities).sort((a, b) => b[1] - a[1]);
  const byThreshold = ranked[0][1] > answer.confidence ? ", which is enough for this class" : "";
  const chosen = answer.labels?.length ? answer.labels : [answer.label];
  // A model with several labels and no normal class may find that none applies.
  const none = answer.labels?.length === 0 && answer.defect_score === undefined;
  card.querySelector(".label").textContent = none ? "No label" : chosen.join(", ");
  const confidences = chosen.map((label) => percent(answer.probabilities[label] ?? answer.confidence));
  const grounds = answer.unfamiliar
    ? "Unlike the training images, so no class is given"
    : none
      ? "No label reaches its threshold"
      : `${confidences.join(", ")} confidence${byThreshold}`;
  card.querySelector(".detail").textContent = `${grounds} · version ${version}`;
  card.querySelector("img").src = answer.heatmap;
  card.querySelector("figure").hidden = false;
  for (const [label, probability] of ranked) {
    const row = fromTemplate("class");
    row.classList.toggle("chosen", !none && chosen.includes(label));
    row.querySelector("span").textContent = label;
    row.querySelector("b").textContent = percent(probability);
    row.querySelector("progress").value = probability;
    card.querySelector(".classes").append(row);
  }
}

function showFailure(card, cause) {
  card.classList.add("failed");
  card.querySelector(".label").textContent = "No answer";
  card.querySelector(".detail").textContent = cause;
}

async function classify(file) {
  const card = fromTemplate("result");
  card.querySelector(".name").textContent = file.name;
  byId("results").prepend(card);
  byId("results").children[KEPT_RESULTS]?.remove();
  const body = new FormData();
  body.append("files", file);
  try {
    const response = await ask("predict?heatmap=true", { method: "POST", body });
    const reply = await response.json();
    if (response.ok) showAnswer(card, reply);
    else showFailure(card, reply.detail);
  } catch {
    showFailure(card, "The server did not answer. Is it still running?");
  }
}

async function classifyAll(files) {
  for (const file of [...files]) await classify(file);
  await showModel();
}

byId("file").addEventListener("change", ({ target }) => {
  classifyAll(target.files);
  target.value = ""; // So that choosing the same file again counts as a change.
});
document.addEventListener("paste", ({ clipboardData }) => {
  if (clipboardData.files.length) classifyAll(clipboardData.files);
});
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    event.preventDefault();
    byId("drop").classList.toggle("over", type === "dragover");
    if (type === "drop") classifyAll(event.dataTransfer.files);
  });
}
byId("token").addEventListener("input", ({ target }) => target.setCustomValidity(""));
byId("unlock").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (await showModel().catch(() => false)) return;
  byId("token").setCustomValidity("That is not this server's token.");
  byId("token").reportValidity();
});

showModel();
