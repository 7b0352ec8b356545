// Text for a terminal.

const numbers = (value: number): string => value.toLocaleString('en-US', { maximumFractionDigits: 2 });

/** Spells out control characters, and those that hide or reorder text, so that a terminal does not obey them. */
export function safeText(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (character) =>
    character
      .split('')
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`)
      .join(''),
  );
}

/** Prints lines to standard output, each made safe. */
export function printLines(lines: readonly string[]): void {
  process.stdout.write(`${lines.map(safeText).join('\n')}\n`);
}

export function printJson(value: unknown): void {
  // JSON.stringify leaves some control characters as they are. Their escapes parse to the same strings.
  printLines(JSON.stringify(value, null, 2).split('\n'));
}

/** The lines of a table. The first `textColumns` columns are aligned left, and the rest right. */
export function tableLines(
  columns: readonly string[],
  rows: readonly (readonly (string | number)[])[],
  textColumns: number = 1,
): string[] {
  const lines = [columns, ...rows].map((row) =>
    row.map((cell) => (typeof cell === 'number' ? numbers(cell) : safeText(cell))),
  );
  const widths = columns.map((_, at) => lines.reduce((most, line) => Math.max(most, line[at].length), 0));
  return lines.map((line) =>
    line
      .map((cell, at) => (at < textColumns ? cell.padEnd(widths[at]) : cell.padStart(widths[at])))
      .join('  ')
      .trimEnd(),
  );
}
