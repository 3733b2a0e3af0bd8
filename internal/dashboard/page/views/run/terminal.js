// Turns what a program printed into the lines that a terminal would show.

// A colour or a movement, a title or a link, or a two-character code.
const escapes = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])/g;
const unfinishedEscape = /\x1b(?:\[[0-?]{0,64}[ -/]?|\][^\x07\x1b\n]{0,2048}\x1b?|[ -/])?$/;
const controls = /[\x00-\x07\x0b\x0c\x0e-\x1f\x7f]/g;
const pieces = /\n|\r|\x08+|[^\n\r\x08]+/g;

const longestLine = 10_000;

/** Reads one stream, which may be cut anywhere. */
export function terminal() {
  let held = "";
  let line = "";
  let returned = false;

  /**
   * @param {string} text
   * @returns {{ended: string[], open: string}} the lines that text ends, and the one still being written
   */
  return function write(text) {
    const all = held + text;
    held = unfinishedEscape.exec(all)?.[0] ?? "";
    const plain = all
      .slice(0, all.length - held.length)
      .replace(escapes, "")
      .replace(controls, "");
    const ended = [];
    for (const piece of plain.match(pieces) ?? []) {
      if (piece === "\n") {
        ended.push(line);
        line = "";
      } else if (piece === "\r") {
        // The line stays until something is written over it, which keeps "\r\n" whole.
        returned = true;
      } else if (piece.startsWith("\b")) {
        line = line.slice(0, -piece.length);
      } else {
        line = returned ? piece : line + piece;
        returned = false;
        for (; line.length > longestLine; line = line.slice(longestLine)) {
          ended.push(line.slice(0, longestLine));
        }
      }
    }
    return { ended, open: line };
  };
}
