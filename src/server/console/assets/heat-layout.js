// Where each cell of the heat map goes: in blocks that flow across the page, one for each group.

/** Cells are as large as lets the map be about this high, within the bounds on their pitch. */
const HEIGHT_WANTED = 520;
const PITCH_MIN = 5;
const PITCH_MAX = 26;

const CAPTION_HEIGHT = 18;
const BLOCK_WIDTH_MIN = 76;
const BLOCK_GAP = 14;

/** A group this many times the usual size gets the whole width. */
const OUTSIZE = 4;

/** @typedef {{ title: string, members: number[] }} Group */
/** @typedef {{ node: number, x: number, y: number }} Cell */
/** @typedef {ReturnType<typeof layOut>} Layout */

/** A group without a title has no caption. @param {Group[]} groups @param {number} width */
export function layOut(groups, width) {
  const sizes = groups.map(({ members }) => members.length).sort((a, b) => a - b);
  const [count, usual] = [sizes.reduce((total, size) => total + size, 0), sizes[sizes.length >> 1]];
  const pitch = Math.max(PITCH_MIN, Math.min(PITCH_MAX, Math.floor(Math.sqrt((width * HEIGHT_WANTED) / count))));
  const widthWanted = Math.max(BLOCK_WIDTH_MIN, Math.ceil(Math.sqrt(usual * 2)) * pitch);
  const across = Math.max(1, Math.min(groups.length, Math.floor((width + BLOCK_GAP) / (widthWanted + BLOCK_GAP))));
  const usualWidth = Math.floor((width + BLOCK_GAP) / across) - BLOCK_GAP;

  /** @type {Cell[]} */
  const cells = [];
  const captions = [];
  let [left, top, height] = [0, 0, 0];
  for (const { title, members } of groups) {
    const blockWidth = members.length > OUTSIZE * usual ? width : usualWidth;
    if (left + blockWidth > width) [left, top] = [0, height + BLOCK_GAP];
    const [columns, first] = [Math.max(1, Math.floor(blockWidth / pitch)), top + (title ? CAPTION_HEIGHT : 0)];
    if (title) captions.push({ title, x: left, y: top, width: blockWidth });
    for (const [place, node] of members.entries()) {
      cells.push({ node, x: left + (place % columns) * pitch, y: first + Math.floor(place / columns) * pitch });
    }
    height = Math.max(height, first + Math.ceil(members.length / columns) * pitch);
    left += blockWidth + BLOCK_GAP;
  }
  return { cells, captions, pitch, width, height };
}

/** @param {Layout} layout @param {number} x @param {number} y */
export function cellAt({ cells, pitch }, x, y) {
  return cells.find((cell) => x >= cell.x && x < cell.x + pitch && y >= cell.y && y < cell.y + pitch);
}

/** Where a key leads, or nothing for a key that does not move. @param {Layout} layout @param {Cell} from @param {string} key */
export function cellAfter({ cells }, from, key) {
  if (key === "Home" || key === "End") return cells.at(key === "Home" ? 0 : -1);
  if (key === "ArrowLeft" || key === "ArrowRight")
    return cells[cells.indexOf(from) + (key === "ArrowLeft" ? -1 : 1)] ?? from;
  if (key !== "ArrowUp" && key !== "ArrowDown") return undefined;
  const beyond = cells.filter(({ y }) => (key === "ArrowUp" ? y < from.y : y > from.y));
  /** @param {Cell} cell */
  const distance = ({ x, y }) => Math.abs(y - from.y) + 4 * Math.abs(x - from.x);
  return beyond.reduce((best, cell) => (distance(cell) < distance(best) ? cell : best), beyond[0] ?? from);
}
