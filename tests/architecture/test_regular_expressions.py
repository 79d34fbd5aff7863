"""Before Python 3.11.5, and so on Debian 12, a possessive repeat of a group can end in the wrong place.

A pattern that hides secrets then lets them through. An atomic group does the same job rightly.
"""

import importlib
import pkgutil
import re
from re import _constants as codes
from re import _parser as parser

import socklab

ONE_CHARACTER = (codes.ANY, codes.IN, codes.LITERAL, codes.NOT_LITERAL)


def repeats_a_group_possessively(node):
    if not isinstance(node, (tuple, list, parser.SubPattern)):
        return False
    if isinstance(node, tuple) and node and node[0] is codes.POSSESSIVE_REPEAT:
        body = node[1][2]
        return len(body) > 1 or body[0][0] not in ONE_CHARACTER
    return any(map(repeats_a_group_possessively, node))


def test_no_pattern_repeats_a_group_possessively():
    assert repeats_a_group_possessively(parser.parse("a|(b(?:c|de)*+)"))
    names = [each.name for each in pkgutil.walk_packages(socklab.__path__, "socklab.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    patterns = {each for module in modules for each in vars(module).values() if isinstance(each, re.Pattern)}
    assert len(patterns) > 50
    parsed = {each.pattern: parser.parse(each.pattern, each.flags) for each in patterns}
    assert [text for text, tree in parsed.items() if repeats_a_group_possessively(tree)] == []
