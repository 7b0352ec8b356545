// Reads the outcome of a transaction from its coordinator's file, which this process need not have open. The path comes
// from a file's content and may name anything, so it is only read, and only if it is a regular file.

import { closeSync, constants, openSync, readSync, statSync } from 'node:fs';
import { dirname, relative, resolve } from 'node:path';
import { type HasFailed, Transactions } from '../sharded/undo.js';
import { BODY_AT } from './format.js';

/** The longest path that Linux takes. */
export const ADDRESS_BYTES = 4096;

/** A relative path holds in a container that mounts the folder elsewhere. */
export function addressFrom(path: string, coordinator: string): string {
  return relative(dirname(path), coordinator);
}

export function askCoordinatorOf(path: string): HasFailed {
  return (address, position, id) => {
    const name = resolve(dirname(path), address);
    const cells = new Float64Array(1 + Transactions.AbortedCells);
    let fd: number | undefined;
    try {
      const stats = statSync(name);
      if (!stats.isFile() || stats.size < BODY_AT + cells.byteLength) return false;
      fd = openSync(name, constants.O_RDONLY | constants.O_NONBLOCK);
      readSync(fd, cells, 0, 8, position);
      readSync(fd, cells, 8, cells.byteLength - 8, BODY_AT);
    } catch {
      // With no coordinator to disagree with, the call stays charged, which never admits too much.
    } finally {
      if (fd !== undefined) closeSync(fd);
    }
    return cells.includes(id);
  };
}
