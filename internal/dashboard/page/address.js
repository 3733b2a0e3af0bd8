// The fragment of the page's address names the view: #/SECTION/ID?PARAMS.

/** @returns {import("./types.js").Place & {section: string}} */
export function here() {
  const [path, search] = split(location.hash.replace(/^#\/?/, ""), "?");
  const [section, id] = split(path, "/");
  return { section, id: decode(id), params: new URLSearchParams(search) };
}

/**
 * Keeps a view's settings in the address, without a new step for Back and
 * without rebuilding the view. An empty value is taken out.
 * @param {Record<string, string | number | null | undefined>} settings
 */
export function remember(settings) {
  const [path, search] = split(location.hash || "#/", "?");
  const params = new URLSearchParams(search);
  for (const [name, value] of Object.entries(settings)) {
    if (value) params.set(name, String(value));
    else params.delete(name);
  }
  history.replaceState(history.state, "", params.size ? `${path}?${params}` : path);
}

/**
 * @param {string} text
 * @param {string} separator
 * @returns {[string, string]}
 */
function split(text, separator) {
  const at = text.indexOf(separator);
  return at < 0 ? [text, ""] : [text.slice(0, at), text.slice(at + 1)];
}

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    // Typed by hand, with a bare "%".
    return text;
  }
}
