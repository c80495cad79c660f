"""Prints test cases for the masker, as written by the encoders of Python and Node.

The argument is a secret. Each line has a name, a tab, and an encoding of it in hexadecimal.
"""

import base64
import html
import html.entities
import itertools
import json
import subprocess
import sys
import textwrap
import urllib.parse
from collections.abc import Callable

Encoder = Callable[[str], str]

NAMES = {text: name for name, text in html.entities.html5.items() if name.endswith(";")}

ESCAPES: dict[str, Encoder] = {
    "json": lambda text: json.dumps(text)[1:-1],
    "json_utf8": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "json_slash": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "json_html_safe": lambda text: (
        json.dumps(text)[1:-1].replace("&", "\\u0026").replace("+", "\\u002B")
    ),
    "json_all_lower": lambda text: "\\u" + text.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u"),
    "json_all_upper": lambda text: (
        "\\u" + text.encode("utf-16-be").hex(" ", 2).upper().replace(" ", "\\u")
    ),
    "bytes_repr": lambda text: repr(text.encode())[2:-1],
    "quote": urllib.parse.quote,
    "quote_plus": urllib.parse.quote_plus,
    "percent_all": lambda text: "%" + text.encode().hex("%"),
    "html": html.escape,
    "html_decimal": lambda text: "".join(c if c.isalnum() else f"&#{ord(c)};" for c in text),
    "html_hex": lambda text: "".join(f"&#x{ord(c):X};" for c in text),
    "html_named": lambda text: "".join(
        f"&{NAMES[c]}" if c in NAMES and c < "\xa0" else c for c in text
    ).translate({code: f"&{html.entities.codepoint2name[code]};" for code in range(160, 256)}),
}

NODE = """
const text = process.argv[1];
console.log(JSON.stringify({
  component: encodeURIComponent(text),
  component_twice: encodeURIComponent(encodeURIComponent(text)),
  uri: encodeURI(text),
  form: new URLSearchParams({ a: text }).toString().slice(2),
  json_in_json: JSON.stringify(JSON.stringify(text)).slice(3, -3),
  base64url: Buffer.from(text).toString("base64url"),
  base64_of_utf16: Buffer.from(text, "utf16le").toString("base64"),
}));
"""


def cases(secret: str) -> dict[str, bytes]:
    texts = {"plain": secret, "hex": secret.encode().hex(), "HEX": secret.encode().hex().upper()}
    texts["wrapped hex"] = "\n".join(textwrap.wrap(texts["hex"], 60))
    texts |= json.loads(subprocess.check_output(["node", "-e", NODE, "--", secret]))
    texts |= {name: escape(secret) for name, escape in ESCAPES.items()}
    for (inner, first), (outer, second) in itertools.product(ESCAPES.items(), repeat=2):
        texts[f"{inner} in {outer}"] = second(first(secret))
    for name in ["json_utf8", "component"]:
        texts[f"{name} in base64"] = base64.b64encode(texts[name].encode()).decode()
    texts["base64 twice"] = base64.b64encode(base64.b64encode(secret.encode())).decode()

    # The zero bytes before the secret become letters A, and move the line break through it.
    for width, newline, offset in itertools.product([64, 76], ["\n", "\r\n"], range(40, 58)):
        unwrapped = base64.b64encode(bytes(offset) + secret.encode()).decode()
        lines = newline.join(textwrap.wrap(unwrapped, width)).lstrip("A\r\n")
        name = f"base64 at {offset}, wrapped at {width} with {newline!r}"
        texts[name] = lines
        escape = ["json", "json_slash", "quote", "html_decimal"][offset % 4]
        texts[f"{name} in {escape}"] = ESCAPES[escape](lines)
        texts[f"{name} in json twice"] = ESCAPES["json"](ESCAPES["json"](lines))

    encoded = {name: text.encode() for name, text in texts.items()}
    for name, order in itertools.product(["plain", "json", "quote", "base64url"], ["le", "be"]):
        encoded[f"{name} in UTF-16{order}"] = texts[name].encode(f"utf-16-{order}")
    return encoded


for title, case in cases(sys.argv[1]).items():
    print(title, case.hex(), sep="\t")
