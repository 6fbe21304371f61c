// Zoom and search. Names are only ever handled as text.
(() => {
  const page = document.documentElement;
  const byId = (id) => document.getElementById(id);
  const { left, width, character } = byId("frames").dataset;
  const hint = "Click a frame to zoom in. Escape resets.";

  const frames = [...byId("frames").children].map((element) => ({
    element,
    name: element.dataset.name,
    depth: Number(element.dataset.depth),
    start: Number(element.dataset.start),
    end: Number(element.dataset.start) + Number(element.dataset.weight),
  }));
  const root = frames[0];
  let pattern = "";

  function fit(name, pixels) {
    const room = Math.floor((pixels - 6) / character);
    const letters = [...name];
    if (letters.length <= room) return name;
    return room >= 3 ? letters.slice(0, room - 1).join("") + "…" : "";
  }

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
      label.textContent = fit(frame.name, (end - start) * scale);
    }
    page.classList.toggle("zoomed", target !== root);
  }

  // Names are full of brackets, so the text itself is tried before the text as a pattern.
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

  function search(text) {
    pattern = text;
    const matches = matcher(text);
    const found = new Set(text ? frames.filter((f) => f !== root && matches(f.name)) : []);
    for (const frame of frames) frame.element.classList.toggle("match", found.has(frame));
    // A match on top of another is the same samples again.
    let weight = 0;
    let countedTo = 0;
    for (const frame of [...found].sort((a, b) => a.start - b.start || b.end - a.end)) {
      weight += Math.max(frame.end - Math.max(frame.start, countedTo), 0);
      countedTo = Math.max(countedTo, frame.end);
    }
    byId("matched").textContent = text ? `Matched: ${((100 * weight) / root.end).toFixed(1)}%` : "";
  }

  function ask() {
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
  for (const [id, action] of [["search", ask], ["reset", () => zoom(root)]]) {
    byId(id).addEventListener("click", action);
    byId(id).addEventListener("keydown", (event) => event.key === "Enter" && action());
  }
  window.addEventListener("keydown", (event) => {
    if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
      event.preventDefault();
      ask();
    } else if (event.key === "Escape") {
      zoom(root);
      search("");
    }
  });
  byId("details").textContent = hint;
  page.classList.add("live");
})();
