"""An expression's tokens, and the brackets and calls that they form."""

import re
from collections.abc import Iterator

TOKEN = re.compile(
    r"""(?P<text>'(?:[^']|'')*') | (?P<quoted>"[^"]*"|`[^`]*`) | (?P<word>[^\W\d]\w*)
    | (?P<number>(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?) | (?P<comment>--|/\*) | (?P<mark>[,()])
    | (?P<symbol><=>|[<>!=]=|<>|\|\||\S)""",
    re.VERBOSE,
)
Token = re.Match[str]


def name_of(token: Token) -> str:
    return token[0].strip('"`') if token["word"] or token["quoted"] else ""


def mentioned(expression: str) -> set[str]:
    """Every word that could be a column's name."""
    return set(filter(None, map(name_of, TOKEN.finditer(expression))))


def texts(tokens: list[Token]) -> list[str]:
    return [token[0][1:-1].replace("''", "'") for token in tokens if token["text"]]


def arguments(tokens: list[Token]) -> Iterator[tuple[str, list[list[Token]]]]:
    """For each pair of brackets, and then for the whole: the name before it, and its parts between commas.

    Of a pair of brackets inside a part, only the opening one is left.
    """
    stack: list[tuple[str, list[list[Token]]]] = [("", [[]])]
    for token in tokens:
        parts = stack[-1][1]
        if token[0] == "(":
            stack.append((name_of(parts[-1][-1]).upper() if parts[-1] else "", [[]]))
            parts[-1].append(token)
        elif token[0] == ")" and len(stack) > 1:
            yield stack.pop()
        elif token[0] == ",":
            parts.append([])
        else:
            parts[-1].append(token)
    yield from reversed(stack)
