"""TOML on which tomllib would take quadratic time is refused, and no other."""

import tomllib

import pytest

from xconform.reports.model import toml

PARTS = 200_000
LONG = "x" + ".x" * PARTS
DOTS = "." * 100


@pytest.mark.parametrize(
    "text",
    [
        f"{LONG} = 1",
        LONG,
        f"[{LONG}]",
        f"[[{LONG}]]",
        f"y = {{{LONG} = 1}}",
        f"y = [{{z = 1, {LONG} = 1}}]",
        "x" + " .\tx" * PARTS + " = 1",
        "x" + ".1" * PARTS + " = 1",
        "x" + '."=,#"' * PARTS + " = 1",
        "x" + '."\\""' * PARTS + " = 1",
        "x" + ".'\\'" * PARTS + " = 1",
        "x" + '.""' * PARTS + " = 1",
        "x" + '."\u2028"' * PARTS + " = 1",
        f'y = {{z = """a"""", {LONG} = 1}}',
        f"y = {{z = '''a'''', {LONG} = 1}}",
        "x" + ".x" * toml.MOST_KEY_PARTS + " = 1",
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_long_key_is_refused_with_its_line_however_it_is_written(text):
    before = 'a = """\n"\n""" # it\'s """\n'
    with pytest.raises(ValueError, match="dotted key on line 4 has more than 16 parts"):
        toml.loads(before + text)


@pytest.mark.parametrize(
    "text",
    [
        "x" + ".x" * (toml.MOST_KEY_PARTS - 1) + " = 1.5",
        f"x = [{'0.5, ' * 1000}]",
        f"# {DOTS}\nx = 1 # {DOTS}",
        f'x = "\\"{DOTS}"',
        f"x = '{DOTS}'",
        f'x = """\n""{DOTS}\\\n\\"""{DOTS}"""',
        f"x = '''\n''{DOTS}\n'''",
        f'"{DOTS}" = 1',
        "".join(f"[a.b{n}]\r\nc.d = 0.5\r\n" for n in range(100)),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_other_dots_do_not_count(text):
    assert toml.loads(text) == tomllib.loads(text)


@pytest.mark.parametrize("opening", ["[", "{x = ", "[{x.x = "])
def test_deep_nesting_is_refused(opening):
    with pytest.raises(RecursionError):
        toml.loads("x = " + opening * PARTS)


@pytest.mark.parametrize("piece", ['\\"', '\\"""', "\\", '\\"\n'])
@pytest.mark.parametrize("quote", ['"', '"""', "'", "'''"])
def test_a_string_that_never_ends_is_a_syntax_error(quote, piece):
    with pytest.raises(tomllib.TOMLDecodeError):
        toml.loads(f"x = {quote}{piece * PARTS}")
