// The view is all that the user has chosen. It lives in the page's address, so that it can be sent
// to someone, survives a reload, and is undone step by step with Back.

// `defaults` has each field's value for a bare address: a text, or a list of texts. `onChange` gets
// the set of the fields that have changed.
class View {
  constructor(defaults, onChange) {
    Object.assign(this, { defaults, onChange, now: {} });
    addEventListener("popstate", () => this.takeFromAddress());
  }

  takeFromAddress() {
    const given = new URLSearchParams(location.hash.slice(1)), next = {};
    for (const [name, usual] of Object.entries(this.defaults)) {
      next[name] = Array.isArray(usual) ? given.getAll(name) : (given.get(name) ?? usual);
    }
    this.lastStep = null;
    this.apply(next);
  }

  // Changes some fields. Changes in a row that have the same `step` are one step for Back.
  set(changes, step = null) {
    const next = { ...this.now, ...changes }, fields = new URLSearchParams();
    if (!this.differing(next).size) return;
    for (const [name, usual] of Object.entries(this.defaults)) {
      if (next[name] !== usual) for (const each of [next[name]].flat()) fields.append(name, each);
    }
    history[step && step === this.lastStep ? "replaceState" : "pushState"](null, "", `#${fields}`);
    this.lastStep = step;
    this.apply(next);
  }

  // Adds a text to a field that is a list, or takes it out if it is there.
  toggle(name, text) {
    const others = this.now[name].filter((each) => each !== text);
    this.set({ [name]: others.length < this.now[name].length ? others : [...others, text] });
  }

  differing(next) {
    const isSame = (name) => JSON.stringify(next[name]) === JSON.stringify(this.now[name]);
    return new Set(Object.keys(next).filter((name) => !isSame(name)));
  }

  apply(next) {
    const changed = this.differing(next);
    this.now = next;
    if (changed.size) this.onChange(changed);
  }
}

const hasAny = (changed, ...names) => names.some((name) => changed.has(name));
