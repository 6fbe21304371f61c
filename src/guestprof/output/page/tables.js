// The viewer's tables: of functions, lines and spans, and the panel of the chosen function.
const NEIGHBOURS_AT_FIRST = 4;

class Tables {
  constructor(model, graph) {
    Object.assign(this, { model, graph });
    const isChosen = (row) => row.id === this.chosen;
    this.functions = new Table(byId("functions"), [
      ...this.weightColumns("Self", "own"),
      ...this.weightColumns("Total", "total"),
      this.nameColumn("Function", "name"),
      textColumn("File", (row) => fileName(model.files[row.id]), "words faint wider"),
    ], { isChosen });
    [this.callers, this.callees] = [["callers", "Called by"], ["callees", "Calls"]].map(([id, title]) => {
      const [, share] = this.weightColumns("Of its", "total", () => this.chosenTotal);
      return new Table(byId(id), [share, this.nameColumn(title, "name")], { limit: NEIGHBOURS_AT_FIRST });
    });
    this.lines = new Table(byId("lines"), [
      ...this.weightColumns("Self", "own"),
      this.nameColumn("Function", "words"),
      textColumn("Line", (row) => `${fileName(row.file)}:${row.line}`, "words faint wide"),
      textColumn("Source", (row) => row.text, "name"),
    ], { isChosen });
    const [, linesButton, spansButton] = byId("lists").children;
    linesButton.hidden = !model.lines.some(([, , line]) => line);
    spansButton.hidden = !model.spans.length;
    showSpans(model.spans);
    byId("hide").onclick = () => hideFunction(graph.view, model.functions[this.chosen]);
  }

  // Returns two columns for a row's `field`: the weight, which gives way in a narrow table, and its
  // share of what `whole` returns.
  weightColumns(title, field, whole = () => this.model.whole) {
    const key = (row) => row[field], { model } = this;
    const cell = (row) => element("td", { className: "wide faint" }, model.shortAmount(key(row)));
    const share = (row) => Object.assign(shareCell(key(row), whole()), { title: model.amount(key(row)) });
    return [{ title: model.unitTitle, key, cell, className: "wide" }, { title, key, cell: share }];
  }

  // Returns a column of functions' names, each of which is a button that chooses the function.
  nameColumn(title, className) {
    const key = (row) => this.model.functions[row.id];
    const cell = (row) => {
      const name = fitted(key(row), className === "name" ? 64 : 28);
      const onclick = () => chooseFunction(this.graph, key(row));
      return element("td", { className, title: key(row), onclick }, element("button", {}, name));
    };
    return { title, key, cell, isText: true, className };
  }

  // Takes in a new selection of samples.
  updateWeights() {
    this.rows = this.model.functionRows();
  }

  // Shows one of the lists, with what the search leaves of it.
  showList(shown) {
    const { model } = this, lists = [...byId("lists").children].map((button) => button.value);
    if (!lists.includes(shown)) shown = lists[0];
    const matching = (rows) => rows.filter((row) => !model.isSearching || model.matches[row.id]);
    const whyEmpty = model.whole ? "Nothing here matches the search." : "No samples are chosen.";
    showSwitch("lists", shown);
    for (const name of lists) byId(name).hidden = name !== shown;
    byId("list-note").textContent = { lines: model.precision, spans: "Over the whole recording." }[shown] ?? "";
    if (shown === "functions") this.functions.show(matching(this.rows), whyEmpty);
    if (shown === "lines") this.lines.show(matching(model.lineRows()), whyEmpty);
  }

  // Shows a function's callers, callees and code. With no name, it is the hottest real function's.
  showFunction(name) {
    const { model } = this, real = this.rows.filter((row) => !isLabel(row.name));
    const candidates = real.length ? real : this.rows;
    const hottest = candidates.reduce((a, b) => (b.own > a.own ? b : a), candidates[0]);
    const id = model.ids.get(name) ?? hottest?.id;
    const { own = 0, total = 0 } = this.rows.find((row) => row.id === id) ?? {};
    const wasInside = byId("neighbours").contains(document.activeElement);
    Object.assign(this, { chosen: id, chosenTotal: total });
    byId("hide").disabled = id === undefined;
    byId("function").replaceChildren(
      element("code", { title: model.functions[id] ?? "" }, id === undefined ? "No function" : model.functions[id]),
      element("span", { className: "faint" }, `${model.amount(total)}, of which self ${percent(own, total)}`),
    );
    const absent = "It has none of the chosen samples.";
    for (const [table, offset, whyEmpty] of [
      [this.callers, -1, "Its stacks begin with it."],
      [this.callees, 1, "Nothing that it calls was sampled."],
    ]) {
      table.limit = table.firstLimit;
      table.show(model.neighbours(id, offset), total ? whyEmpty : absent);
    }
    // The button that had the keyboard's focus has just been replaced.
    if (wasInside) byId("neighbours").querySelector("td button")?.focus();
    this.functions.markChosen();
    this.lines.markChosen();
    byId("code").replaceChildren(...(id === undefined ? [] : codeOf(model, id)));
  }
}

// Returns the elements that show a function's source and instructions, or that say why there is none.
// A listing is a title and rows, and a row is a place, a text and two weights, or null for a gap.
function codeOf(model, id) {
  const note = (text) => element("p", { className: "faint empty" }, text);
  const [total, listings] = model.code[id] ?? [], name = model.functions[id];
  if (!listings) return [note(isLabel(name) ? (model.labels[name] ?? "This frame is no function.") : model.whyNoCode)];
  const row = (cells) => {
    if (!cells) return element("tr", {}, element("td", { colSpan: 4, className: "words faint" }, "⋯"));
    const [place, text, own, all] = cells;
    return element(
      "tr", { className: all ? "" : "faint", title: all ? model.amount(all) : "" },
      shareCell(own, total), shareCell(all, total),
      element("td", { className: "faint" }, place), element("td", { className: "name", title: text }, text),
    );
  };
  const tables = listings.map(([title, rows]) => {
    const headings = [...["Self", "Total", ""].map((text) => element("th", {}, text)), element("th", { className: "name", title }, title.split("/").slice(-2).join("/"))];
    return element("table", {}, element("thead", {}, element("tr", {}, ...headings)), element("tbody", {}, ...rows.map(row)));
  });
  const scope = `Shares are of its total in the whole profile${model.whole < model.allTime ? ", and not in the selection" : ""}.`;
  return [...tables, note(`${scope} ${model.precision}`)];
}

// Shows the latencies of traced spans. A row is [name, calls, total, p50, p99, max].
function showSpans(spans) {
  const column = (title, at, format) => (
    { title, key: (row) => row[at], cell: (row) => element("td", {}, format(row[at])) }
  );
  const time = (ns) => duration(ns / 1e9);
  new Table(byId("spans"), [
    ...["Total", "p50", "p99", "Max"].map((title, at) => column(title, at + 2, time)),
    column("Calls", 1, count),
    textColumn("Span", (row) => row[0], "name"),
  ]).show(spans);
}
