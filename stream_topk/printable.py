"""Users' text, made safe to show and short enough to fit."""


def inert(text: object) -> str:
    """Text with control and direction characters spelt out, so it cannot drive a terminal."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def shortened(name: str, length: int) -> str:
    """A name cut in the middle, since names often differ only at one end."""
    kept = (length - 3) // 2
    return name if len(name) <= length else f"{name[:kept]}...{name[-kept:]}"
