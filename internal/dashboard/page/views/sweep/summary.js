// What the list of sweeps and the view of one have in common.

import { usd } from "../../format.js";
import { outOf } from "../../parts.js";

/** @import { SweepRow } from "../../types.js" */

/** @param {SweepRow} sweep */
export function sweepName(sweep) {
  return sweep.name || sweep.key;
}

/** @param {SweepRow} sweep */
export function trialsEnded(sweep) {
  return sweep.succeeded + sweep.stopped + sweep.failed;
}

/**
 * How many trials have ended, and of how many.
 * @param {SweepRow} sweep
 */
export function trialsText(sweep) {
  return outOf(trialsEnded(sweep).toLocaleString("en-US"), sweep.planned > 0 && sweep.planned.toLocaleString("en-US"));
}

/** @param {SweepRow} sweep */
export function spendText(sweep) {
  return outOf(usd(sweep.spent_usd), sweep.max_spend_usd > 0 && usd(sweep.max_spend_usd));
}
