// The token, which lasts as long as the tab.

import { failure, fill, h, notice, openDialog } from './dom.js';

const ITEM = 'hsm-token';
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

export function signOut() {
  sessionStorage.removeItem(ITEM);
  location.reload();
}

/** @param {string} route @param {RequestInit} init */
async function ask(route, init) {
  const response = await fetch(`../api/v1/auth/${route}`, init).catch(() => {
    throw new Error('the operator does not answer');
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

/** @param {string} typed @returns {Promise<string>} a token that the API accepts */
async function check(typed) {
  if (!/^[!-~]+$/.test(typed)) throw new Error('a token is one word of ASCII; paste it again');
  if (KUBERNETES_TOKEN.test(typed)) {
    return (await ask('token', { method: 'POST', body: JSON.stringify({ k8s_token: typed }) })).token;
  }
  await ask('whoami', { headers: { Authorization: `Bearer ${typed}` } });
  return typed;
}

let waiting;

/**
 * Asks for a token, once for all the calls that wait for one.
 * @param {{message: string}} [refusal] @returns {Promise<string>}
 */
export function signIn(refusal) {
  waiting ??= new Promise((resolve) => askForToken(refusal, resolve)).finally(() => (waiting = null));
  return waiting;
}

/** @param {{message: string} | undefined} refusal @param {(token: string) => void} done */
function askForToken(refusal, done) {
  const input = h('input', { type: 'password', autocomplete: 'off', required: true });
  const said = h('div', {}, refusal && notice('warning', `You are signed out: ${refusal.message}.`));
  let token;
  const submit = async (event) => {
    event.preventDefault();
    try {
      token = await check(input.value.trim());
      dialog.close();
    } catch (error) {
      fill(said, failure('That did not work', error));
    }
  };
  const dialog = openDialog(
    'Sign in',
    h('p', {}, 'Run ', h('code', {}, 'kubectl hsm ui'), ', which opens this page signed in. Or paste a token from ',
      h('code', {}, 'kubectl create token NAME'), ', or the operator’s own.'),
    h('form', { submit }, h('label', {}, 'Token', input), said, h('div.actions', {}, h('button.primary', {}, 'Sign in'))),
  );
  dialog.addEventListener('close', () => {
    if (!token) return askForToken(refusal, done);
    sessionStorage.setItem(ITEM, token);
    done(token);
    dispatchEvent(new Event('signedin'));
  });
}
