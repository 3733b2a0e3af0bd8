// The theme follows the system's until the button chooses the other one.

const key = "gpudev-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

/** @param {HTMLElement} button */
export function setUpTheme(button) {
  const root = document.documentElement;
  const system = () => (systemIsDark.matches ? "dark" : "light");
  let chosen = stored((storage) => storage.getItem(key));

  function show() {
    root.dataset.theme = chosen ?? system();
    button.setAttribute("aria-pressed", String(root.dataset.theme === "dark"));
  }

  button.addEventListener("click", () => {
    const other = root.dataset.theme === "dark" ? "light" : "dark";
    chosen = other === system() ? null : other;
    stored((storage) => (chosen ? storage.setItem(key, chosen) : storage.removeItem(key)));
    show();
  });
  systemIsDark.addEventListener("change", show);
  show();
}

/**
 * A browser that blocks site data throws at any use of its storage.
 * @template Result
 * @param {(storage: Storage) => Result} use
 */
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}
