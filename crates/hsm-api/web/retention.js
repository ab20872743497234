// @ts-check
// How many revisions the set keeps, and for how long it keeps a deleted secret.

import { call, get } from './api.js';
import { button, confirmed, counted, h, notice, toast } from './dom.js';
import { may } from './rights.js';

/** @typedef {{history: number, trashSeconds: number, isShortOfRoom?: boolean}} Retention */

const DAY = 86_400;
const RECORD_BYTES = 2 << 20;

/** @returns {Promise<Retention | null>} null if there is no set, or it can't be told */
export async function retention() {
  /** @type {{set?: Retention, devices: {standing: string, capacity?: {objects: number, freeObjects: number}}[]}} */
  const { set, devices } = await get('api/v1/hsm/devices').catch(() => ({ devices: [] }));
  const isShortOfRoom = devices.some(({ standing, capacity }) => standing === 'member' && capacity && capacity.freeObjects <= capacity.objects / 4);
  return set ? { ...set, isShortOfRoom } : null;
}

/** Whether these contents, in base64, are too large to be kept side by side. @param {Record<string, string>[]} contents */
export function areTooLarge(...contents) {
  const bytes = contents.flatMap(Object.entries).reduce((sum, [key, value]) => sum + key.length + 12 + (value.length * 3) / 4, 0);
  return bytes > RECORD_BYTES - 1024;
}

export const TOO_LARGE = 'What it holds now is too large to keep beside that, and would be gone.';

/** @param {number} seconds */
const timeInWords = (seconds) => (seconds % DAY === 0 ? counted(seconds / DAY, 'day') : counted(seconds / 3600, 'hour'));

/** @param {Retention | null} set */
export function afterADelete(set) {
  if (set?.trashSeconds) return h('p', {}, `It can be brought back from the trash for ${timeInWords(set.trashSeconds)}${set.isShortOfRoom ? ', unless its room is needed sooner' : ''}.`);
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
    const typed = { history: history.valueAsNumber, trashSeconds: Math.round(days.valueAsNumber * DAY) };
    const names = /** @type {const} */ (['trashSeconds', 'history']).filter((name) => typed[name] !== set[name]);
    // Someone else may have changed them since the form was drawn.
    const now = await retention();
    if (!now || !history.isConnected) throw new Error('the present settings can’t be read');
    if (!(await mayKeepLess(now, { ...now, ...Object.fromEntries(names.map((name) => [name, typed[name]])) }))) return changed();
    for (const name of names) await call('PATCH', 'api/v1/hsm/set', { [name]: typed[name] });
    toast('The settings are changed.');
    changed();
  };
  const submit = button('Apply', apply);
  /** @param {KeyboardEvent} event */
  const keyup = (event) => event.key === 'Enter' && event.target !== submit && submit.click();
  return [
    h('p.quiet', {}, retentionInWords(set)),
    h('div.settings', { keyup }, h('label', {}, 'Earlier versions', history), h('label', {}, 'Days in the trash', days), submit),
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
