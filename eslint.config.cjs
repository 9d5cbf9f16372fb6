const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["target"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { "max-len": ["error", 120] } },
  { files: ["pages/assets/**", "tests/browser/**"], languageOptions: { globals: globals.browser } },
  { files: ["tests/fixtures/**"], languageOptions: { globals: globals.jest } },
];
