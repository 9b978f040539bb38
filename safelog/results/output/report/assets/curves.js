// A chart for each task.

const CHART_OPTIONS = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["toImage", "resetScale2d"]],
};

// The chart library reads some HTML in a name.
const escapeName = (name) => name.replace(/[&<>]/g, (char) => `&#${char.charCodeAt(0)};`);

function listTraces(data, curve, hasBands) {
  const line = chooseLine(data, curve.method);
  const centre = {
    x: curve.steps,
    y: curve.value,
    customdata: curve.n,
    name: escapeName(data.methods[curve.method]),
    mode: curve.steps.length > 1 ? "lines" : "markers",
    line: { ...line, width: 2 },
    hovertemplate: "%{y:.4~g} (n = %{customdata})",
  };
  // Where a single run has no interval, the band closes on its curve.
  const makeEdge = (ends) => ({
    x: curve.steps,
    y: ends.map((end, index) => end ?? curve.value[index]),
    mode: "lines",
    line: { width: 0 },
    hoverinfo: "skip",
  });
  const band = [makeEdge(curve.low), { ...makeEdge(curve.high), fill: "tonexty", fillcolor: `${line.color}2e` }];
  return hasBands ? [...band, centre] : [centre];
}

function describeLayout(panel, isLog, view) {
  const getColour = (name) => getComputedStyle(document.body).getPropertyValue(name);
  const axis = { gridcolor: getColour("--line"), zeroline: false, automargin: true };
  const range = isLog || !panel.range ? { autorange: true } : { range: [...panel.range] };
  return {
    uirevision: view, // Keep the zoom when the data is updated.
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: getColour("--stripe"), bordercolor: getColour("--line"), namelength: 40 },
    margin: { l: 10, r: 10, t: 6, b: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: getColour("--text"), size: 11, family: "system-ui, sans-serif" },
    modebar: { bgcolor: "transparent", color: getColour("--faint"), activecolor: getColour("--text") },
    xaxis: { ...axis, title: { text: "step", standoff: 4 }, hoverformat: ",d", tickangle: 0 },
    yaxis: { ...axis, ...range, type: isLog ? "log" : "linear" },
  };
}

function showCurves(data, detail, hiddenMethods) {
  const grid = getElement("#curves .grid");
  const hasBands = getElement("#bands").checked;
  const isLog = getElement("#log").checked;
  while (grid.children.length > detail.panels.length) {
    Plotly.purge(grid.lastChild.lastChild);
    grid.lastChild.remove();
  }
  while (grid.children.length < detail.panels.length) {
    grid.append(createElement("div", {}, createElement("h3"), createElement("div", { className: "chart" })));
  }
  detail.panels.forEach((panel, index) => {
    const [heading, chart] = grid.children[index].children;
    heading.textContent = panel.task;
    const shown = panel.curves.filter((curve) => !hiddenMethods.has(data.methods[curve.method]));
    const view = JSON.stringify([getElement("#key").value, panel.task, isLog]);
    const layout = { ...describeLayout(panel, isLog, view), autosize: true };
    Plotly.react(chart, shown.flatMap((c) => listTraces(data, c, hasBands)), layout, CHART_OPTIONS);
    if (chart.firstChild?.firstChild?.offsetWidth !== chart.offsetWidth) Plotly.Plots.resize(chart);
  });
  getElement("#curves > .note").textContent = `${detail.caption} Drag to zoom, and double-click to go back.`;
}
