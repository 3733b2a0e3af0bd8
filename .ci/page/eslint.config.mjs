import js from "@eslint/js";
import globals from "globals";

// Names, logs and metrics come from a run's own program, so nothing on the page may parse a string as markup or code.
const parsesMarkup =
  "/^(innerHTML|outerHTML|insertAdjacentHTML|setHTML|setHTMLUnsafe|parseHTML|parseHTMLUnsafe|createContextualFragment|DOMParser|srcdoc|execCommand)$/";
const message = "This parses a string as markup. Build the nodes with el().";

export default [
  js.configs.recommended,
  {
    languageOptions: { ecmaVersion: 2023, sourceType: "module", globals: globals.browser },
    linterOptions: { noInlineConfig: true },
    rules: {
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-script-url": "error",
      "no-restricted-properties": [
        "error",
        { object: "document", property: "write", message },
        { object: "document", property: "writeln", message },
      ],
      "no-restricted-syntax": [
        "error",
        { selector: `Identifier[name=${parsesMarkup}]`, message },
        { selector: `Literal[value=${parsesMarkup}]`, message },
        { selector: `TemplateElement[value.cooked=${parsesMarkup}]`, message },
      ],
    },
  },
  // Control characters are its subject.
  { files: ["**/terminal.js"], rules: { "no-control-regex": "off" } },
];
