// The tables of functions, neighbours, lines and spans.
const ROWS_AT_FIRST = 100;
const fileName = (path) => (path ?? "").split(/[\\/]/).at(-1);

// A table that sorts by any column, and shows more rows on request. A column is {title, cell(row),
// key(row)}. One with `isText` is sorted in ascending order first.
class Table {
  constructor(holder, columns, isChosen = () => false) {
    Object.assign(this, { columns, isChosen, sortedBy: columns[0], direction: -1, limit: ROWS_AT_FIRST });
    this.headings = columns.map((column) => {
      const button = element("button", { onclick: () => this.sort(column) }, column.title);
      return element("th", { className: column.isText ? "words" : "" }, button);
    });
    this.body = element("tbody");
    this.more = element("button", { onclick: () => ((this.limit *= 5), this.show(this.rows)) });
    const head = element("thead", {}, element("tr", {}, ...this.headings));
    holder.append(element("table", {}, head, this.body), this.more);
  }

  // Sorts by a column, or reverses the order if the table is sorted by it already.
  sort(column) {
    this.direction = column === this.sortedBy ? -this.direction : column.isText ? 1 : -1;
    this.sortedBy = column;
    this.show(this.rows);
  }

  show(rows) {
    const { key } = this.sortedBy, leftOut = rows.length - this.limit;
    this.rows = rows.sort((a, b) => this.direction * ((key(a) > key(b)) - (key(a) < key(b))));
    this.headings.forEach((heading, at) => {
      const order = this.direction > 0 ? "ascending" : "descending";
      heading.ariaSort = this.columns[at] === this.sortedBy ? order : null;
    });
    const line = (row) => element("tr", {}, ...this.columns.map((column) => column.cell(row)));
    this.body.replaceChildren(...rows.slice(0, this.limit).map(line));
    Object.assign(this.more, { hidden: leftOut <= 0, textContent: `${count(leftOut)} more` });
    this.markChosen();
  }

  markChosen() {
    [...this.body.rows].forEach((tr, at) => tr.classList.toggle("chosen", this.isChosen(this.rows[at])));
  }
}

// All of the page's tables. One function is chosen, and its callers and callees are shown.
class Tables {
  constructor(model) {
    this.model = model;
    const isChosen = (row) => row.id === this.chosen;
    this.functions = new Table(byId("functions"), [
      ...this.weightColumns("Self", "own"),
      ...this.weightColumns("Total", "total"),
      this.nameColumn("Function", "name"),
      textColumn("File", (row) => fileName(model.files[row.id]), "words faint"),
    ], isChosen);
    [this.callers, this.callees] = ["Called by", "Calls"].map((title) => {
      const columns = this.weightColumns("Total", "total", () => this.chosenTotal);
      columns[1].title = "Of its";
      return new Table(byId("neighbours"), [...columns, this.nameColumn(title, "name")]);
    });
    this.lines = new Table(byId("lines"), [
      ...this.weightColumns("Self", "own"),
      this.nameColumn("Function", "words"),
      textColumn("Line", (row) => `${fileName(row.file)}:${row.line}`, "words faint"),
      textColumn("Source", (row) => row.text, "name"),
    ], isChosen);
    byId("lines-part").hidden = !model.lines.some(([, , line]) => line);
    byId("precision").textContent = model.precision;
    byId("own-lines").onclick = ({ target }) => {
      this.onlyOwnLines = !this.onlyOwnLines;
      target.ariaPressed = String(this.onlyOwnLines);
      this.showLines();
    };
    if (model.spans.length) showSpans(model.spans);
  }

  // Returns two columns for a row's `field`: the weight, and its share of what `whole` returns.
  weightColumns(title, field, whole = () => this.model.whole) {
    const key = (row) => row[field];
    const share = (row) => {
      const cell = element("td", { className: "share" }, percent(key(row), whole()));
      cell.style.setProperty("--share", cell.textContent);
      return cell;
    };
    const cell = (row) => element("td", { title: this.model.amount(key(row)) }, this.model.shortAmount(key(row)));
    return [{ title, key, cell }, { title: "%", key, cell: share }];
  }

  // Returns a column of functions' names, each of which is a button that chooses the function.
  nameColumn(title, className) {
    const key = (row) => this.model.functions[row.id];
    const cell = (row) => {
      const name = className === "name" || key(row).length < 48 ? key(row) : `${key(row).slice(0, 47)}…`;
      const onclick = () => this.chooseFunction(row.id);
      return element("td", { className, title: key(row), onclick }, element("button", {}, name));
    };
    return { title, key, cell, isText: true };
  }

  matching = (rows) => rows.filter((row) => !this.model.isSearching || this.model.matches[row.id]);

  // Takes in a new selection of samples.
  updateWeights() {
    this.rows = this.model.functionRows();
    this.filter();
    this.chooseFunction(this.chosen ?? this.functions.rows[0]?.id);
  }

  // Takes in a new search.
  filter() {
    this.functions.show(this.matching(this.rows));
    this.showLines();
  }

  chooseFunction(id) {
    const { own = 0, total = 0 } = this.rows.find((row) => row.id === id) ?? {};
    const wasInside = byId("neighbours").contains(document.activeElement);
    Object.assign(this, { chosen: id, chosenTotal: total });
    byId("function").textContent =
      `${this.model.functions[id]}: ${this.model.amount(total)}, of which self ${percent(own, total)}`;
    this.callers.show(this.model.neighbours(id, -1));
    this.callees.show(this.model.neighbours(id, 1));
    // The button that had the keyboard's focus has just been replaced.
    if (wasInside) byId("neighbours").querySelector("td button")?.focus();
    this.functions.markChosen();
    if (this.onlyOwnLines) this.showLines();
    else this.lines.markChosen();
  }

  showLines() {
    const rows = this.model.lineRows();
    this.lines.show(this.onlyOwnLines ? rows.filter((row) => row.id === this.chosen) : this.matching(rows));
  }
}

function textColumn(title, key, className) {
  const cell = (row) => element("td", { className, title: key(row) }, key(row));
  return { title, key, cell, isText: true };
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
  byId("spans-part").hidden = false;
}
