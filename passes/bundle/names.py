"""Users' names, made safe for C."""

import re
from collections.abc import Iterable

# The keywords of C and C++, and the lower-case macros of compilers and standard headers.
_TAKEN = re.compile(
    r"""alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|co_return|co_yield
    |compl|complex|concept|const|const_cast|consteval|constexpr|constinit|continue|decltype|default|delete|do|double
    |dynamic_cast|else|enum|errno|explicit|export|extern|false|float|for|friend|goto|i386|if|imaginary|inline|int|linux
    |long|mutable|namespace|new|noexcept|noreturn|not|not_eq|nullptr|operator|or|or_eq|private|protected|public|register
    |reinterpret_cast|requires|restrict|return|short|signed|sizeof|static|static_assert|static_cast|stderr|stdin|stdout
    |struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename|typeof|typeof_unqual|union|unix
    |unsigned|using|virtual|void|volatile|while|xor|xor_eq|\w+_t""",
    re.VERBOSE,
)
LONGEST_FIELD = 60


def fields(names: Iterable[str], noun: str) -> list[str]:
    """Distinct lower-case identifiers: `input.1` gives `input_1`, and `473` the noun and then `_473`."""
    made: dict[str, None] = {}
    for name in names:
        stem = "_".join(re.findall("[a-z0-9]+", name.lower()))[:LONGEST_FIELD].rstrip("_") or noun
        field = stem = f"{noun}_{stem}" if stem[0].isdigit() else stem + "_value" if _TAKEN.fullmatch(stem) else stem
        serial = len(made)
        while field in made:
            field, serial = f"{stem}_{serial}", serial + 1
        made[field] = None
    return list(made)


def literal(text: str) -> str:
    """A C string in UTF-8 that is also safe inside a comment."""
    escaped = re.sub(
        rb"""[^\w !#$%&'()+,./:;<=>@\[\]^{|}~-]""", lambda c: b"\\%03o" % c[0][0], text.encode(errors="replace")
    )
    return f'"{escaped.decode()}"'
