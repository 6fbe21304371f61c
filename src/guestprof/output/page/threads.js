// The menu in which threads are chosen. While none is ticked, all of them count.
class ThreadMenu {
  constructor(model, view) {
    Object.assign(this, { model, view, menu: byId("threads") });
    this.menu.hidden = model.threads.length < 2;
    this.menu.classList.add("menu");
    const all = element("button", { onclick: () => view.set({ thread: [] }) }, "All threads");
    this.rows = model.threads.map((name) => {
      const box = element("input", { type: "checkbox", onchange: () => view.toggle("thread", name) });
      return { name, box, share: element("span", { className: "faint" }) };
    });
    const labels = this.rows.map(({ name, box, share }) => element("label", {}, box, element("code", {}, name), share));
    this.menu.lastElementChild.append(all, ...labels);
    addEventListener("pointerdown", ({ target }) => (this.menu.open &&= this.menu.contains(target)));
  }

  show() {
    const { threadWeights, threads } = this.model, whole = threadWeights.reduce((a, b) => a + b, 0);
    const chosen = threads.filter((name) => this.view.now.thread.includes(name));
    this.rows.forEach(({ name, box, share }, thread) => {
      box.checked = chosen.includes(name);
      share.textContent = percent(threadWeights[thread], whole);
    });
    const words = chosen.length === 1 ? fitted(chosen[0], 24) : `${chosen.length || "all"} of ${count(threads.length)}`;
    this.menu.firstElementChild.textContent = `Threads: ${words}`;
    this.menu.classList.toggle("chosen", chosen.length > 0);
  }
}
