/**
 * Looks up a name from outside, which may be one that every object inherits, such as "constructor".
 * @template Value
 * @param {Record<string, Value>} record
 * @param {string} name
 */
export function own(record, name) {
  return Object.hasOwn(record, name) ? record[name] : undefined;
}
