// Starts the viewer, and has its model, graph, timeline and tables follow the view.

// Multiples of the golden ratio spread evenly, so functions with close ids get distant shades.
const GOLDEN_STEP = 0.618;

// Returns how the viewer's graph shows a box: coloured by whose code it is, with its share.
function lookOfProfile(model) {
  return {
    fill(box, graph) {
      const name = graph.name(box), flags = graph.flags(box);
      let kind = flags & IS_USER ? "user" : "kernel";
      if (!box.parent || (isLabel(name) && kind === "kernel")) kind = "label";
      if (isHostFrame(name)) kind = "host";
      if (name === "[ready]" || name === "[blocked]") kind = name.slice(1, -1);
      if (model.matches[box.id]) kind = "match";
      return colour(kind, flags & IS_INLINED, (box.id * GOLDEN_STEP) % 1);
    },
    describe(box, graph) {
      const weight = graph.weight(box);
      let inlined = 0;
      for (let at = box.first; box.parent && model.flagsSeen & IS_INLINED && at < box.end; at++) {
        if (graph.step(at, box.depth - 1) & IS_INLINED) inlined += model.weights[graph.order[at]];
      }
      return [
        `${percent(weight, model.whole)} (${model.amount(weight)})`,
        inlined && (inlined < 0.9995 * weight ? `inlined in ${percent(inlined, weight)}` : "inlined"),
        graph.flags(box) & IS_USER && "user mode",
        box.parent && model.files[box.id],
      ];
    },
  };
}

// Returns the legend's key for each kind of frame that the profile has.
function keysOf(model) {
  return [
    model.hasModes && ["kernel", colour("kernel")],
    model.flagsSeen & IS_USER && ["user", colour("user")],
    model.functions.some(isHostFrame) && ["host", colour("host")],
    model.flagsSeen & IS_INLINED && [element("i", {}, "inlined"), colour("kernel", true)],
    model.timeKind !== "cpu" && ["ready", colour("ready")],
    model.timeKind !== "cpu" && ["blocked", colour("blocked")],
  ];
}

unpackData(byId("data").textContent).then((data) => {
  const model = new Model(data);
  const view = new View({
    ...GRAPH_FIELDS,
    inverted: model.startsInverted ? "1" : "",
    from: "", to: "", off: [], thread: [], time: model.firstTime, list: "functions",
  }, follow);
  const graph = new Graph(model, view, lookOfProfile(model)), tables = new Tables(model, graph);
  const timeline = model.tickSeconds ? new Timeline(model, view) : null, threads = new ThreadMenu(model, view);
  byId("timeline").hidden = !timeline && model.threads.length < 2;
  byId("range").hidden = !timeline;
  byId("times").hidden = model.timeKind !== "wall";
  connectGraphControls(view, model);
  connectSwitch(view, "times", "time");
  connectSwitch(view, "lists", "list");

  // Does over only what depends on the fields that have changed.
  function follow(changed) {
    const { now } = view, isSelected = hasAny(changed, "from", "to", "off", "thread", "time");
    const isWeighed = followView(view, model, changed) || isSelected;
    if (isSelected) model.select(now);
    if (isWeighed) tables.updateWeights();
    if (isWeighed || changed.has("inverted")) graph.updateWeights();
    if (isWeighed || hasAny(changed, "search", "list")) tables.showList(now.list);
    if (isWeighed || changed.has("chosen")) tables.showFunction(now.chosen);
    if (isSelected) threads.show();
    showSwitch("times", now.time);
    const part = model.whole < model.everything ? ` (${percent(model.whole, model.everything)} of all)` : "";
    byId("selection").textContent = model.amount(model.whole) + part;
    byId("matched").textContent = model.isSearching ? `Matched: ${percent(model.matchedWeight(), model.whole)}` : "";
    if (timeline && hasAny(changed, "search", "hide", "fold", "thread")) timeline.sumColumns();
    if (isWeighed || changed.has("search")) timeline?.paint();
    graph.layOut();
    graph.paint();
  }

  startPage(view, () => {
    showLegend(keysOf(model));
    timeline?.sumColumns();
    timeline?.paint();
    graph.layOut();
    graph.paint();
  });
  graph.reveal(model.ids.get(view.now.chosen) ?? -1);
});
