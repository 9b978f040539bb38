// Each method's videos side by side, at about one step.

const removeDuplicates = (items) => [...new Set(items)];

function findNearest(clips, step) {
  const getDistance = ([clipStep]) => Math.abs(clipStep - step);
  return clips.reduce((best, clip) => (getDistance(clip) < getDistance(best) ? clip : best));
}

// Runs seldom record at the same steps. So a slider step is added only if it shows another video.
function listSliderSteps(rows) {
  const longest = [...rows].sort((a, b) => b.clips.length - a.clips.length);
  const steps = [];
  for (const { clips } of longest) {
    const reached = new Set(steps.map((step) => findNearest(clips, step)));
    steps.push(...clips.filter((clip) => !reached.has(clip)).map(([step]) => step));
  }
  return removeDuplicates(steps).sort((a, b) => a - b);
}

function showVideos(data, hiddenMethods) {
  const [keys, tasks, slider] = ["key", "task", "step"].map((name) => getElement(`#video-${name}`));
  getElement("#videos").hidden = !data.videos.length;
  setOptions(keys, removeDuplicates(data.videos.map((row) => row.key)));
  const keyRows = data.videos.filter((row) => row.key === keys.value);
  setOptions(tasks, data.tasks.filter((task) => keyRows.some((row) => row.task === task)));
  tasks.parentElement.hidden = data.tasks.length < 2;
  const rows = keyRows
    .filter((row) => row.task === tasks.value && !hiddenMethods.has(data.methods[row.method]))
    .sort((a, b) => a.method - b.method);

  const steps = listSliderSteps(rows);
  const wasAtEnd = !slider.max || slider.value === slider.max;
  slider.max = Math.max(0, steps.length - 1);
  if (wasAtEnd) slider.value = slider.max;
  getElement("#videos output").value = steps[slider.value]?.toLocaleString("en") ?? "";

  const grid = getElement("#videos .grid");
  grid.style.setProperty("--count", rows.length);
  while (grid.children.length > rows.length) grid.lastChild.remove();
  rows.forEach((row, index) => {
    const options = { autoplay: true, muted: true, loop: true, controls: true, playsInline: true };
    if (!grid.children[index]) {
      grid.append(createElement("figure", {}, createElement("figcaption"), createElement("video", options), createElement("p")));
    }
    const [caption, video, note] = grid.children[index].children;
    const [step, source] = findNearest(row.clips, steps[slider.value]);
    caption.replaceChildren(makeSwatch(data, row.method), data.methods[row.method]);
    note.className = "note";
    note.textContent = `Step ${step.toLocaleString("en")} of ${row.run}`;
    if (video.getAttribute("src") !== source) video.src = source;
  });
}
