from rlpipe.reporting.view import View


def method(view: View, kinds: list[str]) -> str:
    return ""
