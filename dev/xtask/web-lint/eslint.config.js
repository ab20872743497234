// @ts-check
// The console's scripts run in a browser, as modules.

import js from '@eslint/js';
import globals from 'globals';

export default [js.configs.recommended, { languageOptions: { globals: globals.browser } }];
