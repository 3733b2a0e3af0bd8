// When GPUs count as idle, and how that is said.

import { duration } from "./format.js";

// Shorter pauses are usual: loading data, saving a checkpoint.
const worthSaying = 120;

/**
 * @param {number} seconds
 * @returns {string} "" unless the pause is long
 */
export function idleText(seconds) {
  if (seconds < worthSaying) return "";
  return `GPU idle for ${seconds < 3600 ? `${Math.floor(seconds / 60)} min` : duration(seconds)}`;
}
