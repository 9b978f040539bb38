// The page as a whole. Its data is inside it, or else comes from TensorBoard.

const REFRESH_MILLISECONDS = 10000;
const hiddenMethods = new Set();
let data = JSON.parse(getElement("#data").textContent);
const isLive = data === null;

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function showPage() {
  getElement("main").hidden = false;
  document.title = data.title;
  getElement("#title").textContent = data.title;
  const counts = [[data.methods.length, "method"], [data.tasks.length, "task"], [data.runs, "run"]];
  getElement("#counts").textContent = counts.map((count) => formatCount(...count)).join(", ");
  setOptions(getElement("#key"), data.keys);
  getElement("#legend").replaceChildren(...data.methods.map(makeToggle));
  fillSection("settings", data.settings.rows.length ? makeTable(data.settings) : []);
  const flags = data.flags.map(([reason, runs]) => [createElement("b", {}, reason), `: ${runs.join(", ")}`]);
  const list = makeList([...flags, ...data.warnings.map((warning) => [warning])]);
  fillSection("flags", list.length ? list : ["No run needs a second look."]);
  fillSection("omitted", makeList(data.omitted.map((message) => [message])));
  showKey();
  showVideos(data, hiddenMethods);
}

function showKey() {
  const detail = data?.details[getElement("#key").selectedIndex];
  if (!detail) return;
  fillSection("scores", detail.tables.slice(0, 1).flatMap(makeTable));
  fillSection("aggregates", detail.tables.slice(1).flatMap(makeTable));
  showCurves(data, detail, hiddenMethods);
}

function makeToggle(name, method) {
  const button = createElement("button", { title: "Show or hide" }, makeSwatch(data, method), name);
  button.setAttribute("aria-pressed", !hiddenMethods.has(name));
  button.onclick = () => {
    if (!hiddenMethods.delete(name)) hiddenMethods.add(name);
    button.setAttribute("aria-pressed", !hiddenMethods.has(name));
    showKey();
    showVideos(data, hiddenMethods);
  };
  return button;
}

async function refreshData() {
  const key = getElement("#key").value;
  const update = await fetch(`data?${new URLSearchParams({ key })}`)
    .then((response) => response.json())
    .catch(() => ({ error: "TensorBoard doesn't answer, so this page may be out of date." }));
  getElement("#error").textContent = update.error ?? "";
  if (update.error && !data) getElement("#title").textContent = "safelog";
  if (update.error || key !== getElement("#key").value) return;
  if (update.version !== data?.version || !data.details[getElement("#key").selectedIndex]) {
    data = update;
    showPage();
  }
}

async function pollData() {
  if (!data || (!document.hidden && innerWidth > 0)) await refreshData();
  setTimeout(pollData, REFRESH_MILLISECONDS);
}

// In TensorBoard the page follows TensorBoard's own switch, and elsewhere the system's.
function syncTheme() {
  const preference = matchMedia("(prefers-color-scheme: dark)");
  const host = isLive ? frameElement?.ownerDocument.body : null;
  const applyTheme = () => {
    const isDark = host ? host.classList.contains("dark-mode") : preference.matches;
    document.documentElement.classList.toggle("dark", isDark);
    if (!getElement("main").hidden) showKey();
  };
  preference.onchange = applyTheme;
  if (host) new MutationObserver(applyTheme).observe(host, { attributeFilter: ["class"] });
  applyTheme();
}

getElement("#key").onchange = () => (isLive ? refreshData().then(showKey) : showKey());
getElement("#bands").onchange = getElement("#log").onchange = showKey;
getElement("#videos .controls").oninput = () => showVideos(data, hiddenMethods);
syncTheme();
if (isLive) pollData();
else showPage();
