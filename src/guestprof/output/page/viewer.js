// Starts the viewer, and connects its model, graph, timeline, tables and controls.

// Decodes the page's data, which is JSON, gzipped and then in base64.
async function unpackData(text) {
  const characters = atob(text), bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Shows a key for each kind of frame that the profile has.
function showLegend(model) {
  const flags = model.newSteps.reduce((seen, step) => seen | (step & ALL_FLAGS), 0);
  const keys = [
    model.hasModes && ["kernel", colour("kernel")],
    flags & IS_USER && ["user", colour("user")],
    model.functions.some(isHostFrame) && ["host", colour("host")],
    flags & IS_INLINED && [element("i", {}, "inlined"), colour("kernel", true)],
    model.timeKind !== "cpu" && ["ready", colour("ready")],
    model.timeKind !== "cpu" && ["blocked", colour("blocked")],
  ];
  byId("legend").replaceChildren(...keys.filter(Boolean).map(([words, swatch]) => (
    element("span", { className: "key", style: `--swatch: ${swatch}` }, words)
  )));
}

unpackData(byId("data").textContent).then((data) => {
  const model = new Model(data), tables = new Tables(model);
  const graph = new Graph(model, (id) => tables.chooseFunction(id));
  const timeline = model.tickSeconds ? new Timeline(model, selectionChanged) : null;

  // Shows the weight of the selection, and the share of it that matches the search.
  function showSums() {
    const { everything } = model;
    const part = model.whole < everything ? ` (${percent(model.whole, everything)} of all)` : "";
    byId("selection").textContent = model.amount(model.whole) + part;
    byId("matched").textContent =
      model.isSearching ? `Matched: ${percent(model.matchedWeight(), model.whole)}` : "";
  }

  function selectionChanged() {
    model.weighSelection();
    showSums();
    timeline.paint();
    graph.updateWeights();
    tables.updateWeights();
  }

  // Paints everything again, after the window's size or the theme has changed.
  function redraw() {
    showLegend(model);
    timeline?.sumColumns();
    timeline?.paint();
    graph.layOut();
  }

  function search(text) {
    byId("search").value = text;
    model.search(text);
    showSums();
    tables.filter();
    timeline?.sumColumns();
    timeline?.paint();
    graph.paint();
  }

  function showGraph(isInverted) {
    byId("upright").ariaPressed = String(!isInverted);
    byId("inverted").ariaPressed = String(isInverted);
    graph.show(isInverted);
  }

  // Shows CPU time, waiting, or both.
  function showTime(time) {
    model.time = time;
    for (const button of byId("times").children) button.ariaPressed = String(button.value === time);
  }

  byId("times").hidden = model.timeKind !== "wall";
  for (const button of byId("times").children) {
    button.onclick = () => (showTime(button.value), selectionChanged());
  }
  showTime(model.time);
  byId("upright").onclick = () => showGraph(false);
  byId("inverted").onclick = () => showGraph(true);
  byId("reset").onclick = () => (graph.zoom(graph.root), byId("scroller").focus());
  byId("search").oninput = ({ target }) => search(target.value);
  addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input")) {
      event.preventDefault();
      byId("search").select();
    } else if (event.key === "Escape") {
      search("");
      graph.zoom(graph.root);
    }
  });
  addEventListener("resize", redraw);
  addEventListener("theme", redraw);
  showGraph(model.startsInverted);
  showSums();
  tables.updateWeights();
  redraw();
  document.body.dataset.ready = "";
});
