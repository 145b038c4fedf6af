import { token } from "../api.js";
import { h } from "../dom.js";
import { field } from "../widgets.js";

export function signInForm(refusal, onSignIn) {
  const secret = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "\\s*[ -~]+\\s*",
    title: "A token has only ASCII characters.",
  });
  const remember = h("input", { type: "checkbox" });
  const onsubmit = (event) => {
    event.preventDefault();
    token.set(secret.value.trim(), remember.checked);
    onSignIn();
  };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h(
      "p.muted",
      "This service needs a token. Its admin makes one with ",
      h("code", "stepcell token create"),
      ".",
    ),
    refusal && h("p.notice.error", { role: "alert" }, refusal),
    field("Token", secret),
    h("label.row", remember, "Stay signed in on this browser"),
    h("button.primary", "Sign in"),
  );
}
