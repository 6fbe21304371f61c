// Starts the comparison page. Its tables are in its markup, and only the graph is drawn here.

// The bits of a function's verdicts on its self and total weights.
const IS_LESS = 1, IS_MORE = 2;
// The strength, from 0 to 1, of the colour of the smallest clear change.
const FAINTEST = 0.3;

// The paths with their weights `before` and `after`. Each is as wide as on its larger side, so that
// what came and what went both show.
class Sides extends Paths {
  constructor(data) {
    super(data);
    this.weights = this.before.map((weight, path) => Math.max(weight, this.after[path]));
  }

  amount(weight) {
    const digits = weight && weight < 10 ** -this.decimals ? { maximumSignificantDigits: 1 } : { maximumFractionDigits: this.decimals };
    return `${weight.toLocaleString("en", digits)}${this.unit === "%" ? "" : " "}${this.unit}`;
  }

  // Returns a box's weights, and whether its function has clearly changed in the same direction.
  changeOf(box, graph) {
    // Subtracting running totals leaves a trace where there should be nothing.
    const trace = 1e-12 * graph.weight(graph.root);
    const [before, after] = [this.before, this.after].map((side) => graph.weightBy(side, box)).map((w) => (w > trace ? w : 0));
    const verdicts = box.parent ? this.verdicts[box.id] : this.wholeVerdict;
    return { before, after, isClear: Boolean(verdicts & (after > before ? IS_MORE : IS_LESS)) };
  }

  fill(box, graph) {
    const { before, after, isClear } = this.changeOf(box, graph);
    const size = Math.abs(after - before) / Math.max(before, after);
    const strength = isClear && size ? FAINTEST + (1 - FAINTEST) * size : this.hasVerdicts ? 0 : size;
    return colourOfChange(after > before ? strength : -strength);
  }

  describe(box, graph) {
    const { before, after, isClear } = this.changeOf(box, graph);
    const relative = !before ? "new" : !after ? "gone" : `${after > before ? "+" : ""}${percent(after - before, before)}`;
    const figures = `${this.amount(before)} before, ${this.amount(after)} after, ${relative}`;
    return [figures + (isClear ? "" : ", unclear"), box.parent && this.files[box.id]];
  }
}

// Returns blue for -1, red for 1, and grey for 0, or a blend.
function colourOfChange(strength) {
  const [grey, red, blue] = isDark()
    ? [[62, 68, 78], [176, 62, 52], [42, 104, 176]]
    : [[217, 219, 223], [240, 110, 95], [100, 165, 235]];
  const full = strength > 0 ? red : blue;
  return `rgb(${grey.map((part, at) => Math.round(part + Math.abs(strength) * (full[at] - part))).join(" ")})`;
}

unpackData(byId("data").textContent).then((data) => {
  const sides = new Sides(data), view = new View(GRAPH_FIELDS, follow), graph = new Graph(sides, view, sides);
  const names = [...document.querySelectorAll("td.name")];
  for (const cell of names) cell.onclick = () => sides.ids.has(cell.title) && chooseFunction(graph, cell.title);
  connectGraphControls(view, sides);

  function follow(changed) {
    if (followView(view, sides, changed) || changed.has("inverted")) graph.updateWeights();
    const [before, after] = [sides.before, sides.after].map((side) => (
      percent(sides.matchedWeight(side), graph.weightBy(side, graph.root))
    ));
    byId("matched").textContent = sides.isSearching ? `Matched: ${before} before, ${after} after` : "";
    for (const { title, parentElement: row } of names) {
      row.classList.toggle("chosen", title === view.now.chosen);
      row.hidden = sides.isSearching && !sides.matches[sides.ids.get(title)];
    }
    graph.layOut();
    graph.paint();
  }

  startPage(view, () => {
    const grey = sides.hasVerdicts ? "no clear change" : "no change";
    showLegend([["less", colourOfChange(-1)], [grey, colourOfChange(0)], ["more", colourOfChange(1)]]);
    graph.layOut();
    graph.paint();
  });
  graph.reveal(sides.ids.get(view.now.chosen) ?? -1);
});
