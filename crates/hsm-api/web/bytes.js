// Values as the API carries them, in base64.

import { counted } from './dom.js';

/** @param {string} base64 */
export function bytesOf(base64) {
  const binary = atob(base64);
  return new Uint8Array(binary.length).map((_, at) => binary.charCodeAt(at));
}

/** @param {Uint8Array} bytes */
export const base64Of = (bytes) => btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join(''));

/** @param {string} text */
export const encoded = (text) => base64Of(new TextEncoder().encode(text));

/** @param {string} base64 @returns {string | null} null for a value that is not text */
export function textOf(base64) {
  try {
    const text = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytesOf(base64));
    return text.includes('\0') ? null : text;
  } catch {
    return null;
  }
}

/** @param {string} base64 */
export const sizeOf = (base64) => counted(atob(base64).length, 'byte');
