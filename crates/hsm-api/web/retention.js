// @ts-check
// How many revisions the set keeps, and for how long it keeps a deleted secret.

import { call, get } from './api.js';
import { button, confirmed, counted, h, notice, toast } from './dom.js';
import { may } from './rights.js';

/** @typedef {{history: number, trashSeconds: number}} Retention */

const DAY = 86_400;

/** @returns {Promise<Retention | null>} null if there is no set, or it can't be told */
export const retention = () => get('api/v1/hsm/devices').then((report) => report.set, () => null);

/** @param {number} seconds */
const timeInWords = (seconds) => (seconds % DAY === 0 ? counted(seconds / DAY, 'day') : counted(seconds / 3600, 'hour'));

/** @param {Retention | null} set */
export function afterADelete(set) {
  if (set?.trashSeconds) return h('p', {}, `It can be brought back from the trash for ${timeInWords(set.trashSeconds)}.`);
  return notice('warning', set ? 'The set has no trash, so only a backup could bring it back.' : 'Whether it could be brought back can’t be told.');
}

/** @param {Retention | null} set */
export function afterAChange(set) {
  if (set?.history) return h('p', {}, 'What it holds now stays in its history.');
  return notice('warning', set ? 'The set keeps no history, so what it holds now would be gone.' : 'Whether this could be taken back can’t be told.');
}

/** @param {Retention} set */
export function retentionInWords({ history, trashSeconds }) {
  const earlier = history ? `Each secret keeps up to ${counted(history, 'earlier version')}.` : 'History is off, so an overwrite can’t be taken back.';
  return `${earlier} ${trashSeconds ? `A deleted secret stays for ${timeInWords(trashSeconds)}.` : 'The trash is off, so a delete can’t be taken back.'}`;
}

/** @param {Retention} set @param {() => unknown} changed */
export function retentionForm(set, changed) {
  if (!may('administer')) return h('p.quiet', {}, retentionInWords(set), ' An administrator can change that.');
  /** @param {number} value @param {number} max @param {string} step */
  const field = (value, max, step) => /** @type {HTMLInputElement} */ (h('input', { type: 'number', min: 0, max, step, value, required: true }));
  const [history, days] = [field(set.history, 32, '1'), field(set.trashSeconds / DAY, 366, 'any')];
  const apply = async () => {
    if (!history.reportValidity() || !days.reportValidity()) return;
    const wanted = { history: history.valueAsNumber, trashSeconds: Math.round(days.valueAsNumber * DAY) };
    if (!(await mayKeepLess(set, wanted))) return;
    for (const name of /** @type {const} */ (['trashSeconds', 'history'])) {
      if (wanted[name] !== set[name]) await call('PATCH', 'api/v1/hsm/set', { [name]: wanted[name] });
    }
    toast('The settings are changed.');
    changed();
  };
  return [
    h('p.quiet', {}, retentionInWords(set)),
    h('div.settings', {}, h('label', {}, 'Earlier versions', history), h('label', {}, 'Days in the trash', days), button('Apply', apply)),
  ];
}

/** @param {Retention} now @param {Retention} wanted */
async function mayKeepLess(now, wanted) {
  const losses = [
    wanted.history < now.history && `With its next change, each secret loses all but ${counted(wanted.history, 'earlier version')}.`,
    wanted.trashSeconds < now.trashSeconds && `What was deleted more than ${timeInWords(wanted.trashSeconds)} ago is erased now, for good.`,
  ].filter(Boolean);
  return losses.length === 0 || confirmed('Keep less?', 'Keep less', losses.map((text) => h('p', {}, text)));
}
