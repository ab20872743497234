// The machines that ask to enrol.

import { call, get } from './api.js';
import { button, confirmed, empty, failure, h, keepFresh, notice, table, toast } from './dom.js';

/** @typedef {{name: string, version: string, stage: string, identity: ?string, address: ?string, paths: string[], pcrs: object}} Machine */

const TONES = { pending: 'fair', revoked: 'poor' };

/** @param {import('./main.js').Page} page */
export function machinesPage({ element, signal }) {
  const title = () => h('h1', {}, 'Machines');
  const none = (headline, ...how) => empty(headline, h('p', {}, how));
  const pendingFirst = (a, b) => (b.stage === 'pending') - (a.stage === 'pending');
  keepFresh(element, signal, () => get('console/v1/machines'),
    (machines) => (machines.length
      ? [title(), table(['Name', 'State', 'Identity', 'Address', ''], machines.sort(pendingFirst).map(row))]
      : none('No machine has asked to enrol', 'Turn on enrolment in the chart, and run ', h('code', {}, 'hsm-agent enrol'), ' on a machine. It then shows up here.')),
    (error) => (error.code === 'no_cluster'
      ? none('This operator runs without a cluster', 'Start it with ', h('code', {}, '--kubeconfig'), ' to enrol machines.')
      : [title(), failure('They can’t be listed, and this page keeps trying', error)]));
}

/** @param {Machine} machine */
function row(machine) {
  const { name, stage, identity, address } = machine;
  return [
    h('strong', {}, name), h(`span.badge.${TONES[stage] ?? 'good'}`, {}, stage),
    identity ? h('code', {}, identity) : 'No TPM', address ?? '–',
    stage === 'pending' && button('Approve', () => approve(machine), { kind: 'primary', about: name }),
  ];
}

/** @param {Machine} machine */
async function approve({ name, version, identity, paths, pcrs }) {
  const values = Object.entries(pcrs);
  const explanation = [
    identity && [h('p', {}, 'Anyone can ask under any name. Run ', h('code', {}, 'hsm-agent identify'), ' on the machine, and go on only if it prints this:'), h('pre', {}, identity)],
    values.length > 0 && [h('p', {}, 'From then on it must boot as it has now:'), h('dl', {}, values.map(([at, value]) => [h('dt', {}, `PCR ${at}`), h('dd', {}, h('code', {}, value))]))],
    values.length > 0 && values.every(([, value]) => /^0+$/.test(value)) && notice('warning', 'These are all zero, so they say nothing of how it has booted.'),
    h('p', {}, `It may then join the cluster${paths.length ? `, and fetch ${paths.join(', ')}` : ''}.`),
  ];
  if (!(await confirmed(`Approve ${name}?`, 'Approve it', explanation))) return;
  await call('POST', `console/v1/machines/${encodeURIComponent(name)}`, { version });
  toast(`Approved ${name}.`);
}
