// Switches between light and dark. The page follows the system's setting until the button is
// pressed. Each switch sends the event "theme", on which canvases are painted again.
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
