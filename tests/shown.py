"""The commands that a page of the docs shows."""

import re
import shlex


def commands(script):
    """The words after `stabletrain` in each of a shell script's commands, whatever launches it."""
    for line in re.split(r"\n|&&", script.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        names = [word.removeprefix(".venv/bin/") for word in words]
        if "stabletrain" in names:
            yield words[names.index("stabletrain") + 1 :]


def shown_in(page):
    return [
        words for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S) for words in commands(block)
    ]
