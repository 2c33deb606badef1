// The last lines of a program's output as a terminal would leave them, without colours. A progress bar, which redraws
// itself by carriage returns and cursor movements, becomes its latest state.

const LINES_MAX = 5000;
const CHARACTERS_MAX = 256 << 10;

/** A cursor movement pads a line with spaces up to this column at most. */
const COLUMN_MAX = 300;

/** An escape sequence that is still open after so many characters is taken for text. */
const SEQUENCE_MAX = 2048;

const [ESC, BEL] = ["\\x1b", "\\x07"];

/** A control sequence with its parameters and final character, a string such as a title, or a short sequence. */
const SEQUENCE = new RegExp(
  `${ESC}(?:\\[([0-?]*)[ -/]*([@-~])|[\\]P^_][^${BEL}${ESC}\\n]*(?:${BEL}|${ESC}\\\\)|[ -/]*[0-~])`,
  "y",
);

/** The start of a sequence whose rest is still to come. */
const OPEN_SEQUENCE = new RegExp(`${ESC}(?:\\[[0-?]*[ -/]*|[\\]P^_][^${BEL}${ESC}\\n]*${ESC}?|[ -/]*)$`);

export class TerminalText {
  /** Whether lines have been dropped from the start. */
  cut = false;
  /** @type {string[][]} */
  #lines = [[]];
  #row = 0;
  #column = 0;
  #held = "";

  /** @param {string} more */
  write(more) {
    const all = this.#held + more;
    this.#held = OPEN_SEQUENCE.exec(all.slice(-SEQUENCE_MAX))?.[0] ?? "";
    const text = all.slice(0, all.length - this.#held.length);
    for (let at = 0; at < text.length; ) {
      SEQUENCE.lastIndex = at;
      const sequence = text[at] === "\x1b" && SEQUENCE.exec(text);
      const taken = sequence ? sequence[0] : String.fromCodePoint(text.codePointAt(at) ?? 0);
      if (sequence) this.#control(sequence[2], Number.parseInt(sequence[1], 10) || 0);
      else this.#put(taken);
      at += taken.length;
    }
    this.#trim();
  }

  toString() {
    return this.#lines.map((line) => line.join("")).join("\n");
  }

  /** @param {string} character */
  #put(character) {
    if (character === "\n") {
      [this.#row, this.#column] = [this.#row + 1, 0];
      this.#lines[this.#row] ??= [];
    } else if (character === "\r") {
      this.#column = 0;
    } else if (character === "\b") {
      this.#column = Math.max(0, this.#column - 1);
    } else if (character === "\t" || (character >= " " && character !== "\x7f")) {
      const line = this.#lines[this.#row];
      this.#column = Math.min(this.#column, Math.max(line.length, COLUMN_MAX));
      while (line.length < this.#column) line.push(" ");
      line[this.#column++] = character;
    }
  }

  /** Moves and erases. Clearing the screen is ignored, since a log keeps what came before. @param {string} kind @param {number} parameter */
  #control(kind, parameter) {
    const [line, steps] = [this.#lines[this.#row], Math.max(1, parameter)];
    if (kind === "A" || kind === "F") this.#row = Math.max(0, this.#row - steps);
    if (kind === "B" || kind === "E") this.#row = Math.min(this.#lines.length - 1, this.#row + steps);
    if (kind === "E" || kind === "F") this.#column = 0;
    if (kind === "C") this.#column += steps;
    if (kind === "D") this.#column = Math.max(0, this.#column - steps);
    if (kind === "G") this.#column = steps - 1;
    if (kind === "K" && parameter === 1) line.fill(" ", 0, Math.min(this.#column + 1, COLUMN_MAX));
    if (kind === "K" && parameter === 2) line.length = 0;
    if ((kind === "K" || kind === "J") && parameter === 0) line.length = Math.min(line.length, this.#column);
    if (kind === "J" && parameter === 0) this.#lines.length = this.#row + 1;
  }

  #trim() {
    let [first, room] = [this.#lines.length, CHARACTERS_MAX];
    while (first > 0 && room > 0 && this.#lines.length - first < LINES_MAX) room -= this.#lines[--first].length;
    if (first === 0 && room >= 0) return;
    this.cut = true;
    const dropped = this.#lines[first].splice(0, Math.max(0, -room)).length;
    if (this.#row <= first) this.#column = Math.max(0, this.#column - dropped);
    this.#lines.splice(0, first);
    this.#row = Math.max(0, this.#row - first);
  }
}
