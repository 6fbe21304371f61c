// The controls round the graph, which both pages have.

// The fields of the view that these controls and the graph set, with their usual values.
const GRAPH_FIELDS = { inverted: "", order: "weight", fold: "", tall: "", hide: [], zoom: [], search: "", chosen: "" };

function hideFunction(view, name) {
  const { hide, zoom, chosen } = view.now;
  view.set({
    hide: [...new Set([...hide, name])],
    zoom: zoom.filter((each) => each !== name),
    chosen: chosen === name ? "" : chosen,
  });
}

// Chooses a function from a table, and shows it in the graph. The zoom is left if it is not in that.
function chooseFunction(graph, name) {
  const isInZoom = graph.boxes.some((box) => graph.name(box) === name);
  graph.view.set(isInZoom ? { chosen: name } : { chosen: name, zoom: [] });
  graph.reveal(graph.paths.ids.get(name));
  byId("graph-part").scrollIntoView({ block: "nearest" });
}

// Has each button of a switch set a field of the view to its own value, and `others` too.
function connectSwitch(view, id, field, others = {}) {
  for (const button of byId(id).children) {
    button.onclick = () => view.now[field] !== button.value && view.set({ [field]: button.value, ...others });
  }
}

function showSwitch(id, value) {
  for (const button of byId(id).children) button.ariaPressed = String(button.value === value);
}

// Shows a key for each entry that is not false. One is its words and its colour.
function showLegend(keys) {
  byId("legend").replaceChildren(...keys.filter(Boolean).map(([words, swatch]) => (
    element("span", { className: "key", style: `--swatch: ${swatch}` }, words)
  )));
}

function connectGraphControls(view, paths) {
  connectSwitch(view, "direction", "inverted", { zoom: [] });
  connectSwitch(view, "order", "order");
  byId("fold").hidden = !(paths.flagsSeen & IS_INLINED);
  byId("fold").onclick = () => view.set({ fold: view.now.fold ? "" : "1" });
  byId("tall").onclick = () => view.set({ tall: view.now.tall ? "" : "1" });
  byId("reset").onclick = () => (view.set({ zoom: [] }), byId("scroller").focus({ preventScroll: true }));
  byId("search").oninput = ({ target }) => view.set({ search: target.value }, "search");
  addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input")) {
      event.preventDefault();
      byId("search").select();
    } else if (event.key === "Escape") {
      event.preventDefault();
      undoOneThing(view, event.target === byId("search"));
    }
  });
}

// Closes an open menu, or else leaves the zoom, the search or the chosen function, in that order.
function undoOneThing(view, isInSearch) {
  const { zoom, search } = view.now, menu = document.querySelector("details.menu[open]");
  if (menu) menu.open = false;
  else if (search && (isInSearch || !zoom.length)) view.set({ search: "" });
  else view.set(zoom.length ? { zoom: [] } : { chosen: "" });
}

// Brings the paths and the controls up to date with the view. Returns whether the paths have changed.
function followView(view, paths, changed) {
  const { now } = view, isReshaped = hasAny(changed, "hide", "fold");
  if (isReshaped) paths.reshape(now.hide, Boolean(now.fold));
  if (isReshaped || changed.has("search")) paths.search(now.search);
  showSwitch("direction", now.inverted ? "1" : "");
  showSwitch("order", now.order);
  byId("fold").ariaPressed = String(Boolean(now.fold));
  byId("tall").ariaPressed = String(document.body.classList.toggle("tall", Boolean(now.tall)));
  byId("reset").style.visibility = now.zoom.length ? "" : "hidden";
  if (byId("search").value !== now.search) byId("search").value = now.search;
  if (isReshaped) {
    byId("hidden-functions").replaceChildren(...now.hide.map((name) => element(
      "button", { title: `Show ${name} again`, onclick: () => view.toggle("hide", name) }, fitted(name, 24),
    )));
  }
  return isReshaped;
}

// Starts a page from its address, and has `redraw` called whenever sizes or colours change.
function startPage(view, redraw) {
  view.takeFromAddress();
  addEventListener("theme", redraw);
  let size = "";
  const noteSize = () => {
    const { clientWidth, clientHeight } = byId("scroller"), before = size;
    size = `${clientWidth} ${clientHeight}`;
    if (size !== before) redraw();
  };
  noteSize();
  new ResizeObserver(() => requestAnimationFrame(noteSize)).observe(byId("scroller"));
  document.body.dataset.ready = "";
}
