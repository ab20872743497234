// The devices as a live picture.

import { call, get } from './api.js';
import { button, confirmed, counted, empty, failure, h, keepFresh, notice, toast } from './dom.js';
import { may } from './rights.js';

const NEARLY_FULL = 0.8;
const WORN = 0.8;

const STANDINGS = {
  member: 'Member', joining: 'Being filled', blank: 'Blank', removed: 'Removed', lost: 'Given up for lost',
  stranger: 'Of another set', damaged: 'Damaged', legacy: 'In the Go operator’s layout', outdated: 'Its agent is too old',
};

/** @param {import('./main.js').Page} page */
export function devicesPage({ element, signal }) {
  const title = () => h('h1', {}, 'Devices');
  keepFresh(element, signal, () => get('api/v1/hsm/devices'),
    (report) => (report.devices.length || report.health.members ? [title(), picture(report)] : noDevices()),
    (error) => [title(), failure('They can’t be seen, and this page keeps trying', error)]);
}

const noDevices = () =>
  empty('No device is in sight', h('p', {}, 'Plug in a stick, and apply an HSMDevice that matches it. ', h('code', {}, 'kubectl hsm doctor'), ' says what is missing.'));

/** @param {object} report */
function picture(report) {
  const { missing } = report.health;
  const unseen = Object.entries(missing).filter(([name]) => !report.devices.some((device) => device.name === name))
    // A device that has never told its id has a card already.
    .slice(report.devices.filter((device) => !device.present && !device.id && !Object.hasOwn(missing, device.name)).length);
  // The API adds its own way to do what the command does.
  const advice = report.advice.map((text) => text.replace(/, or: [A-Z]+ \/api\S+$/, ''));
  return [
    summary(report),
    h('div.cards', {}, report.devices.map((device) => card(device, report.set)),
      unseen.map(([name, error]) => card({ name, error, present: false, standing: 'member' }))),
    report.inAnnex && [h('h2', {}, 'Not on the sticks'),
      h('p', {}, 'These values lie on the nodes’ disks. They travel only with a stick and its disk, or in a backup.'),
      h('ul', { 'aria-label': 'Secrets that are not on the sticks' }, report.inAnnex.map((path) => h('li', {}, h('code', {}, path))))],
    advice.length > 0 && [h('h2', {}, 'What to do next'), advice.map((text) => notice('warning', `${text[0].toUpperCase()}${text.slice(1)}`))],
  ];
}

/** @param {object} report */
function summary({ set, health, readable, writable, devices }) {
  const box = (tone, headline, detail, dots) => h(`div.summary.${tone}`, { role: 'status' }, dots, h('div', {}, h('strong', {}, headline), h('p', {}, detail)));
  if (!devices.some((device) => device.present)) return box('poor', 'No device answers', 'Nothing can be read or written until they are back. What they hold is untouched.');
  if (!set) {
    return writable
      ? box('good', 'Ready for the first secret', 'Storing it makes one set of these devices.')
      : box('poor', 'There is no set to write to', 'The steps below say why.');
  }
  const { state, members: total, present, writeQuorum } = health;
  const spare = present - writeQuorum;
  const dots = h('div.dots', { 'aria-hidden': 'true' }, set.members.map((_, at) => h(at < present ? 'i.on' : 'i')));
  const detail = `${present} of ${counted(total, 'member')} present. A write needs ${writeQuorum}.`;
  if (set.restoring) return box('fair', 'A restore is under way', detail, dots);
  if (state === 'Unavailable' || state === 'NotMigrated') return box('poor', readable ? 'Nothing can be written' : 'Nothing can be written, or proven current', detail, dots);
  if (present === total && devices.some((it) => it.standing === 'member' && it.capacity?.smallSecrets === 0)) return box('fair', 'A device is full, so no new secret may fit', detail, dots);
  if (state === 'AtRisk') return box('fair', 'No more devices may fail', detail, dots);
  return box(present < total ? 'fair' : 'good', `${spare} more ${spare === 1 ? 'device' : 'devices'} may fail`, detail, dots);
}

/** @param {object} device @returns {[string, string]} a tone, and a few words */
function state({ present, standing, lag, error, unreadable, renewal, capacity }) {
  if (!present) return ['poor', 'Not answering'];
  if (standing !== 'member') return ['fair', STANDINGS[standing] ?? standing];
  if (renewal === 'running') return ['fair', 'Being renewed'];
  if (error || unreadable !== 0) return ['poor', 'Failing'];
  if (capacity?.smallSecrets === 0) return ['fair', 'Full'];
  return lag > 0 ? ['fair', `${counted(lag, 'record')} behind`] : ['good', 'In step'];
}

/** @param {object} device @param {object | null} [set] */
function card(device, set) {
  const { name, present, standing, lag, records, capacity, wear, incomplete, token, error, unreadable } = device;
  const [tone, words] = state(device);
  const fact = (title, value) => (value || value === 0) && [h('dt', {}, title), h('dd', {}, value)];
  return h(`section.card.${tone}`, { 'aria-label': name },
    h('div.head', {}, h('h2', {}, name), h('span.badge', {}, words)),
    h('dl', {},
      fact('Token', token && `${token.model} ${token.serial}`),
      fact('Records', present && records),
      fact('Behind', lag > 0 && counted(lag, 'record')),
      fact('Unreadable', present && unreadable !== 0 && (unreadable ?? 'some')),
      fact('History missing', present && incomplete > 0 && counted(incomplete, 'secret')),
      fact('Room', present && room(capacity)),
      fact('Wear', present && wear && worn(wear))),
    error && h('p.bad', {}, error),
    !present && h('p', {}, 'Check that it is plugged in, and that its agent runs. It then catches up by itself.'),
    present && set && ['blank', 'removed'].includes(standing) && may('administer') &&
      button('Approve', () => approve(device), { kind: 'primary', about: name }));
}

/** @param {{objects: number, freeObjects: number, smallSecrets: number, largestSecretBytes: number} | null} capacity */
function room(capacity) {
  if (!capacity) return 'No limit is known';
  const full = 1 - capacity.freeObjects / (capacity.objects || 1);
  return [
    h('meter', { value: full, low: NEARLY_FULL, high: 0.95, optimum: 0, 'aria-label': 'How full it is' }),
    `${Math.round(full * 100)}% full, ${counted(capacity.freeObjects, 'object')} free`,
    capacity.smallSecrets > 0 && h('div.quiet', {}, `About ${counted(capacity.smallSecrets, 'more small secret')}, or one of ${Math.floor(capacity.largestSecretBytes / 1000)} kB`),
    full >= NEARLY_FULL && h('div.bad', {}, 'Delete what you no longer need, or see ', h('code', {}, 'kubectl hsm annex --help'), '.'),
  ];
}

/** @param {{writes: number, ratedWrites: number}} wear */
function worn({ writes, ratedWrites }) {
  const used = writes / ratedWrites;
  return [
    h('meter', { value: used, low: WORN, high: 0.95, optimum: 0, 'aria-label': 'How worn it is' }),
    `${Math.floor(used * 100)}% of about ${ratedWrites.toLocaleString('en')} writes`,
    used >= WORN && h('div.bad', {}, 'Add a new stick, and remove this one.'),
  ];
}

/** @param {{name: string, token: {model: string, serial: string} | null}} device */
async function approve({ name, token }) {
  const explanation = h('p', {}, 'It gets a copy of every secret. Approve only a device that you have plugged in yourself.');
  if (!(await confirmed(`Approve ${name}?`, 'Approve it', explanation, token && h('p.quiet', {}, `${token.model} ${token.serial}`)))) return;
  await call('POST', `api/v1/hsm/devices/${encodeURIComponent(name)}`);
  toast(`Approved ${name}.`);
}
