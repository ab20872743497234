// @ts-check
// Whether the operator still answers. While it does not, the page says how old it is.

import { get } from './api.js';
import { counted, fill, h, notice, pause } from './dom.js';

/** An operator that is merely busy answers in less. */
const PATIENCE_MS = 4000;

/**
 * Asks for the operator's health until `signal` ends it.
 * @param {HTMLElement} badge shows that the devices need a look
 * @param {HTMLElement} banner shows how old the page is
 * @param {AbortSignal} signal
 */
export async function keepContact(badge, banner, signal) {
  let heardAt = Date.now();
  /** @type {number | null} */
  let silentSince = null;
  const draw = () => {
    const isOld = !signal.aborted && silentSince !== null && Date.now() - silentSince > PATIENCE_MS;
    const age = counted(Math.round((Date.now() - heardAt) / 1000), 'second');
    document.body.classList.toggle('outdated', isOld);
    fill(banner, isOld && notice('warning', `The operator does not answer, so what you see is ${age} old.`));
  };
  const timer = setInterval(draw, 1000);
  while (!signal.aborted) {
    if (!document.hidden) {
      silentSince ??= Date.now();
      const health = await get('api/v1/health').catch(() => null);
      if (health) [heardAt, silentSince] = [Date.now(), null];
      fill(badge, health?.status !== 'healthy' && h('span.badge.fair', {}, 'check'));
      draw();
    }
    await pause(2);
  }
  clearInterval(timer);
}
