// Zoom and search for the SVG flame graph. A guest's names are only ever handled as text.
(() => {
  const page = document.documentElement;
  const byId = (id) => document.getElementById(id);
  const { left, width, character } = byId("frames").dataset;
  const hint = "Click a frame to zoom in. Escape goes back out.";

  // A frame's start and end are in units of weight, from the left edge of the whole graph.
  const frames = [...byId("frames").children].map((element) => ({
    element,
    name: element.dataset.name,
    depth: Number(element.dataset.depth),
    start: Number(element.dataset.start),
    end: Number(element.dataset.start) + Number(element.dataset.weight),
  }));
  const root = frames[0];
  let pattern = "";

  // Returns as much of a name as fits in a box of this width.
  function fitLabel(name, pixels) {
    const room = Math.floor((pixels - 6) / character);
    // The colour of a frame of the host's says whose it is.
    if (name.length > room) name = name.replace(/^\[host: (.*)\]$/, "$1");
    const letters = [...name];
    if (letters.length <= room) return name;
    return room >= 3 ? letters.slice(0, room - 1).join("") + "…" : "";
  }

  // Gives a frame the full width, and hides the frames that lie outside it.
  function zoom(target) {
    const scale = width / (target.end - target.start);
    for (const frame of frames) {
      const start = Math.max(frame.start, target.start);
      const end = Math.min(frame.end, target.end);
      frame.element.classList.toggle("outside", end <= start);
      frame.element.classList.toggle("beneath", frame.depth < target.depth);
      if (end <= start) continue;
      const [, box, label] = frame.element.children;
      const x = Number(left) + (start - target.start) * scale;
      box.setAttribute("x", x);
      box.setAttribute("width", (end - start) * scale);
      label.setAttribute("x", x + 4);
      label.textContent = fitLabel(frame.name, (end - start) * scale);
    }
    page.classList.toggle("zoomed", target !== root);
  }

  // Returns a test for names. They are full of brackets, so the text is tried as it stands before
  // it is tried as a regular expression.
  function matcher(text) {
    const literal = (name) => name.includes(text);
    if (frames.some((frame) => literal(frame.name))) return literal;
    try {
      const expression = new RegExp(text);
      return (name) => expression.test(name);
    } catch {
      return literal;
    }
  }

  // Highlights the frames that match, and shows their share of the whole.
  function search(typed) {
    const text = (pattern = typed.trim());
    const matches = matcher(text);
    const found = new Set(text ? frames.filter((f) => f !== root && matches(f.name)) : []);
    for (const frame of frames) frame.element.classList.toggle("match", found.has(frame));
    // A match on top of another covers the same samples, which must count only once.
    let weight = 0;
    let countedTo = 0;
    for (const frame of [...found].sort((a, b) => a.start - b.start || b.end - a.end)) {
      weight += Math.max(frame.end - Math.max(frame.start, countedTo), 0);
      countedTo = Math.max(countedTo, frame.end);
    }
    const share = `${((100 * weight) / root.end).toFixed(1)}%`;
    // The widths of a comparison are those of neither side, so no share of them is given.
    const result = byId("frames").dataset.comparison ? `${found.size} frames` : share;
    byId("matched").textContent = text ? `Matched: ${result}` : "";
  }

  function promptForSearch() {
    const text = prompt("Search for a name or a regular expression", pattern);
    if (text !== null) search(text);
  }

  for (const frame of frames) {
    frame.element.addEventListener("click", () => zoom(frame));
    frame.element.addEventListener("mouseenter", () => {
      byId("details").textContent = frame.element.firstChild.textContent;
    });
  }
  byId("frames").addEventListener("mouseleave", () => (byId("details").textContent = hint));
  for (const [id, action] of [["search", promptForSearch], ["reset", () => zoom(root)]]) {
    byId(id).addEventListener("click", action);
    byId(id).addEventListener("keydown", (event) => event.key === "Enter" && action());
  }
  window.addEventListener("keydown", (event) => {
    if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      promptForSearch();
    } else if (event.key === "Escape") {
      if (page.classList.contains("zoomed")) zoom(root);
      else search("");
    }
  });

  // Keeps the controls in sight, however much larger than the window the graph is.
  function placeControls() {
    const { top, left, width: pageWidth, height } = page.getBoundingClientRect(), bar = byId("controls");
    const below = Math.max(top + height - innerHeight, 0), beside = Math.max(left + pageWidth - innerWidth, 0);
    bar.setAttribute("transform", `translate(0 ${bar.dataset.top - below})`);
    byId("buttons").setAttribute("transform", `translate(${-beside} 0)`);
  }
  for (const event of ["scroll", "resize"]) window.addEventListener(event, placeControls);
  root.element.scrollIntoView({ block: "center" });
  placeControls();
  byId("details").textContent = hint;
  page.classList.add("live");
})();
