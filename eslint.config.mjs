import { createRequire } from "node:module";

// The linters are among the tests' tools, and not in the checkout.
const require = createRequire(`${process.env.TOOLS}/`);
const [js, globals] = [require("@eslint/js"), require("globals")];

export default [
  { ignores: ["**/target/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": ["error", { destructuring: "all" }] } },
  { files: ["proxy/daemon/page/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["proxy/daemon/page/**"], languageOptions: { globals: globals.node } },
];
