// @ts-check
// What a change adds, replaces and drops. It names keys, and never a value.

import { h, table } from './dom.js';

/** @typedef {{description?: string, format?: string, dataType?: string, createdAt?: string, source?: string, labels?: Record<string, string>}} Metadata */

/**
 * Two values are equal if their ids are. A value itself will do as its id.
 * @typedef {{valueIds: Record<string, string | number>, metadata: Metadata}} Outline
 */

/** @typedef {'added' | 'changed' | 'removed' | 'same'} Fate */

/** The operator's own labels, which follow the values. */
export const BOOKKEEPING = ['sync.version', 'sync.timestamp', 'hsm.j5t.io/changed-at', 'hsm.j5t.io/rolled-back-from'];

/** @param {Record<string, unknown>} before @param {Record<string, unknown>} after @returns {[string, Fate][]} */
export function fates(before, after) {
  const [old, now] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
  return [...new Set([...now.keys(), ...old.keys()])].map((name) => {
    if (!old.has(name)) return [name, 'added'];
    if (!now.has(name)) return [name, 'removed'];
    return [name, old.get(name) === now.get(name) ? 'same' : 'changed'];
  });
}

/** Each part under its name in a sentence. @param {Metadata} metadata */
function parts({ description, format, dataType, createdAt, source, labels = {} }) {
  const fields = { 'the description': description, 'the format': format, 'the data type': dataType, 'the time of creation': createdAt, 'the source': source };
  const own = Object.entries(labels).filter(([name]) => !BOOKKEEPING.includes(name));
  return Object.fromEntries([...Object.entries(fields).filter(([, text]) => text), ...own.map(([name, text]) => [`the label ${name}`, text])]);
}

/** @param {Metadata} before @param {Metadata} after */
export const metadataFates = (before, after) => fates(parts(before), parts(after)).filter(([, fate]) => fate !== 'same');

/** @param {Fate} fate */
export const fateTag = (fate) => h(fate === 'removed' ? 'span.fate.bad' : 'span.fate', {}, fate);

/** @param {Outline} before @param {Outline} after */
function changes(before, after) {
  const keys = fates(before.valueIds, after.valueIds).filter(([, fate]) => fate !== 'same');
  return [
    ...keys.map(([key, fate]) => [h('code', {}, key), fateTag(fate)]),
    ...metadataFates(before.metadata, after.metadata).map(([part, fate]) => [h('em', {}, part), fateTag(fate)]),
  ];
}

/** @param {Outline} before @param {Outline} after */
export function differenceTable(before, after) {
  const rows = changes(before, after);
  return rows.length > 0 ? table(['What', 'Would be'], rows) : h('p.quiet', {}, 'Nothing would differ.');
}

/** The same, for a cell of a table. @param {Outline} before @param {Outline} after */
export const differenceLines = (before, after) => changes(before, after).map(([what, fate]) => h('div', {}, what, ' ', fate));
