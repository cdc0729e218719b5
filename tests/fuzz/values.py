"""Strategies for values that are odd, and for damage to values that are sound."""

from hypothesis import strategies as st

AWKWARD = [
    *(
        "",
        " ",
        "\0",
        "a\r\nforged: line",
        "\ud800",
        "é😀",
        "%",
        "%00",
        "%ff",
        "..",
        "/",
        "\\",
        "x" * 300,
    ),
    *("0", "1", "-1", "1.5", "1e999", "NaN", "inf", "9" * 19, "9" * 5000, "²", "true", "null"),
    *("2026-01-01T00:01:00Z", "2026-01-01", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59Z"),
]
texts = st.sampled_from(AWKWARD) | st.text(max_size=20)
numbers = st.integers(-1, 6) | st.sampled_from([2**31, 2**63 - 1, 2**63, -(2**63), 10**30])
scalars = st.none() | st.booleans() | numbers | st.floats() | texts
json_values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


@st.composite
def damaged(draw, data):
    """The bytes, with a few changed, cut out or put in."""
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        at, cut = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 1, 1, 1, 4, 10**6]))
        data[at : at + cut] = draw(st.binary(min_size=1, max_size=1) | st.binary(max_size=4))
    return bytes(data)


@st.composite
def altered(draw, document):
    """The JSON document, with one of its parts dropped or replaced."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 9)) == 9:
        return draw(json_values)
    document = document.copy()
    key = draw(
        st.sampled_from(list(document if isinstance(document, dict) else range(len(document))))
    )
    if draw(st.integers(0, 5)) == 5:
        del document[key]
    else:
        document[key] = draw(altered(document[key]))
    return document
