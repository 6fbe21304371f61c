// A table that sorts by any column, and shows more rows on request. A column is {title, cell(row),
// key(row)}. One with `isText` is sorted in ascending order first, and `className` is its heading's.
class Table {
  constructor(holder, columns, { limit = 100, isChosen = () => false, sortedBy = columns[0] } = {}) {
    Object.assign(this, { columns, isChosen, sortedBy, direction: -1, limit, firstLimit: limit });
    this.headings = columns.map((column) => {
      const button = element("button", { onclick: () => this.sort(column) }, column.title);
      return element("th", { className: `${column.isText ? "words" : ""} ${column.className ?? ""}` }, button);
    });
    this.body = element("tbody");
    this.more = element("button", { className: "more", onclick: () => this.showMore() });
    this.whyEmpty = element("p", { className: "faint empty" });
    const head = element("thead", {}, element("tr", {}, ...this.headings));
    holder.append(element("table", {}, head, this.body), this.whyEmpty, this.more);
  }

  // Sorts by a column, or reverses the order if the table is sorted by it already.
  sort(column) {
    this.direction = column === this.sortedBy ? -this.direction : column.isText ? 1 : -1;
    this.sortedBy = column;
    this.show(this.rows);
  }

  showMore() {
    this.limit *= 5;
    this.show(this.rows);
  }

  // Shows rows, or if there are none, says why.
  show(rows, whyEmpty = "") {
    const { key } = this.sortedBy, leftOut = rows.length - this.limit;
    this.rows = rows.sort((a, b) => this.direction * ((key(a) > key(b)) - (key(a) < key(b))));
    this.headings.forEach((heading, at) => {
      const order = this.direction > 0 ? "ascending" : "descending";
      heading.ariaSort = this.columns[at] === this.sortedBy ? order : null;
    });
    const line = (row) => element("tr", {}, ...this.columns.map((column) => column.cell(row)));
    this.body.replaceChildren(...rows.slice(0, this.limit).map(line));
    Object.assign(this.more, { hidden: leftOut <= 0, textContent: `${count(leftOut)} more` });
    Object.assign(this.whyEmpty, { hidden: rows.length > 0, textContent: whyEmpty || this.whyEmpty.textContent });
    this.markChosen();
  }

  markChosen() {
    [...this.body.rows].forEach((tr, at) => tr.classList.toggle("chosen", this.isChosen(this.rows[at])));
  }
}

// Returns a cell with a share, over a bar of that length.
function shareCell(part, whole) {
  const cell = element("td", { className: "share" }, part ? percent(part, whole) : "");
  cell.style.setProperty("--share", percent(part, whole));
  return cell;
}

function textColumn(title, key, className) {
  const cell = (row) => element("td", { className, title: key(row) }, key(row));
  return { title, key, cell, className: className.includes("wide") ? className : "", isText: true };
}
