// The token, which lasts as long as the tab.

import { failure, fill, h, notice, openDialog, withCode } from './dom.js';
import { me } from './rights.js';

const ITEM = 'hsm-token';
const WHOAMI = 'api/v1/auth/whoami';
const KUBERNETES_TOKEN = /^eyJ[\w-]+\.[\w-]+\.[\w-]+$/;

export const storedToken = () => sessionStorage.getItem(ITEM);

/** Takes the key that `kubectl hsm ui` has put in the address, and removes it from there. */
export function takeTokenFromAddress() {
  const [, token] = location.hash.match(/^#token=([\w.~+/=-]+)$/) ?? [];
  if (!token) return false;
  sessionStorage.setItem(ITEM, token);
  history.replaceState(null, '', '#/');
  return true;
}

export async function signOut() {
  const init = { method: 'POST', headers: { Authorization: `Bearer ${storedToken()}` }, signal: AbortSignal.timeout(3000) };
  dispatchEvent(new Event('signedout'));
  // A token that can't be revoked must still leave the tab.
  await ask('api/v1/auth/logout', init).catch(() => {});
  sessionStorage.removeItem(ITEM);
  startAnew();
}

/** Leaves nothing of the last account in memory. */
function startAnew() {
  dispatchEvent(new Event('forgotten'));
  history.replaceState(null, '', '#/');
  location.reload();
}

/** @param {string} route @param {RequestInit} init */
async function ask(route, init) {
  const response = await fetch(`../${route}`, init).catch(() => {
    throw new Error('the operator does not answer');
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error.message), { code: answer.error.code });
  return answer;
}

/** @param {string} typed @returns {Promise<string>} a token of the API */
async function check(typed) {
  if (!/^[!-~]+$/.test(typed)) throw new Error('a token is one word of ASCII; paste it again');
  if (KUBERNETES_TOKEN.test(typed)) {
    return (await ask('api/v1/auth/token', { method: 'POST', body: JSON.stringify({ k8s_token: typed }) })).token;
  }
  return typed;
}

/** @param {string} typed @returns {Promise<string>} the key that a link of `kubectl hsm ui` gives */
async function redeem(typed) {
  const [, origin, route] = typed.match(/^(http:\/\/[^/]+)\/(open\/\w+)$/) ?? [];
  if (!route) throw new Error('that is no link of `kubectl hsm ui`');
  if (origin !== location.origin) throw new Error(`that link is for another port; run \`kubectl hsm ui --port ${location.port}\``);
  return (await ask(route, { method: 'POST' })).token;
}

const DIRECTLY = {
  advice: 'Run `kubectl hsm ui`, which opens the console signed in. Or paste a token from `kubectl create token NAME`, or the operator’s own.',
  field: 'Token',
  obtain: check,
};

const BY_RELAY = {
  advice: 'Each link works once, for one tab. Paste the last one that `kubectl hsm ui` has printed.',
  field: 'Link',
  obtain: redeem,
};

let waiting;

/**
 * Asks for a token, once for all the calls that wait for one.
 * @param {{code: string, message: string}} [refusal] @returns {Promise<string>}
 */
export function signIn(refusal) {
  waiting ??= (async () => {
    dispatchEvent(new Event('signedout'));
    const { code } = refusal ?? (await ask(WHOAMI).catch((error) => error));
    return new Promise((resolve) => (code === 'link_needed' ? askForToken(BY_RELAY, null, resolve) : askForToken(DIRECTLY, refusal, resolve)));
  })().finally(() => (waiting = null));
  return waiting;
}

/** @param {typeof DIRECTLY} way @param {?{message: string}} refusal @param {(token: string) => void} done */
function askForToken(way, refusal, done) {
  const input = h('input', { type: 'password', autocomplete: 'off', required: true });
  const said = h('div', {}, refusal && notice('warning', `You are signed out: ${refusal.message}.`));
  let token, name;
  const submit = async (event) => {
    event.preventDefault();
    try {
      const offered = await way.obtain(input.value.trim());
      name = (await ask(WHOAMI, { headers: { Authorization: `Bearer ${offered}` } })).data.name;
      token = offered;
      dialog.close();
    } catch (error) {
      fill(said, failure('That did not work', error));
    }
  };
  const dialog = openDialog('Sign in', h('p', {}, withCode(way.advice)),
    h('form', { submit }, h('label', {}, way.field, input), said, h('div.actions', {}, h('button.primary', {}, 'Sign in'))));
  dialog.addEventListener('close', () => {
    if (!token) return askForToken(way, refusal, done);
    sessionStorage.setItem(ITEM, token);
    // What waits to be sent, and an unsaved edit, belong to the account that was signed out.
    if (me.name && name !== me.name) return startAnew();
    done(token);
    dispatchEvent(new Event('signedin'));
  });
}
