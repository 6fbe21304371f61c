// The page follows the system until the button is pressed. Canvases listen for "theme".
(() => {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  function set(isDark) {
    root.classList.toggle("dark", isDark);
    dispatchEvent(new Event("theme"));
  }
  set(system.matches);
  system.addEventListener("change", () => set(system.matches));
  document.getElementById("theme").onclick = () => set(!root.classList.contains("dark"));
})();
