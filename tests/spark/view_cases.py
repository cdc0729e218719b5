"""SQL whose values must be Spark's, and the tables that it reads."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

NAN, INF = float("nan"), float("inf")
WORDS = [
    *(
        "",
        " ",
        "a",
        "Ab c",
        "  pad  ",
        "\ttab\n",
        "a,b,,c",
        "50%_x",
        "a\\b",
        "it's",
        "line\n",
        "x\r",
    ),
    *(
        "Straße",
        "İstanbul",
        "ΟΔΟΣ ΣΑΣ.",
        "ﬁn",
        "e\u0301a",
        "日本語",
        "😀x😀",
        "\u00a0nb\u00a0",
        "ab12cd3",
    ),
]
NUMBER_TEXTS = [
    *(
        "1",
        " 42 ",
        "-7",
        "+7",
        "1.5",
        "-2.5",
        ".5",
        "5.",
        "0.005",
        "1_000",
        "0x1F",
        "",
        "abc",
        "1 2",
    ),
    *(
        "2147483648",
        "99999999999999999999",
        "\t3\n",
        "NaN",
        "-inf",
        "Infinity",
        "1.5d",
        "007",
        "1,5",
    ),
    *("true", "Yes", " n ", "0", "on", "-", "."),
]
TIME_TEXTS = [
    *("2024-02-29", "2023-02-29", "2024-1-5", "2024", "2024-03", " 2024-01-05 ", "", "epoch", "x"),
    *("2024-01-05 10:20:30", "2024-01-05T10:20:30.123456789", "2024-01-05 1:2", "2024-13-01"),
    *(
        "2024-01-05T10:20:30Z",
        "2024-01-05 10:20:30.5+05:30",
        "1582-10-10",
        "2024/01/05",
        "infinity",
    ),
]
MOMENTS = [
    *("1970-01-01T00:00:00", "2024-03-31T02:30:00", "2024-10-27T02:30:00", "2024-10-27T00:30:00"),
    *(
        "2024-03-10T02:30:00",
        "2024-11-03T01:30:00",
        "2021-01-03T23:59:59.999999",
        "2024-01-31T12:00:00.12",
    ),
    *("2024-02-29T00:00:01", "2100-07-01T13:05:09", "1999-12-31T23:00:00"),
]
OLD_MOMENTS = ["1969-12-31T23:59:59.5", "1582-10-10T01:00:00", "0001-01-08T00:00:00"]
DOUBLES = [0.0, 0.5, 1.5, 2.5, -2.5, 1.005, 0.1, 1e-9, 9e-9, -1234.5678, 1e15 / 3, 2.675, 5e-3, 7.0]


def tables():
    """`t` mixes awkward values of every type with nulls. `u` is to join it with."""
    chance, count = random.Random(1), 240

    def column(values, kind):
        values = [*values, None]
        cells = [values[row % len(values)] for row in range(count)]
        chance.shuffle(cells)
        return pa.array(cells, kind)

    def decimals(precision, scale, digits, *others):
        wholes = [chance.randrange(-(10**n), 10**n) for n in range(1, digits + 1) for _ in "abc"]
        values = [Decimal(f"{whole or 1}e-{scale}") for whole in wholes]
        return column([*values, *map(Decimal, others)], pa.decimal128(precision, scale))

    moments = [datetime.fromisoformat(text) for text in MOMENTS]
    old = [*moments, *map(datetime.fromisoformat, OLD_MOMENTS)]
    point = pa.struct({"x": pa.int32(), "at": pa.timestamp("us", "UTC")})
    t = {
        "id": pa.array(range(count), pa.int64()),
        "g": column("abc", pa.string()),
        "b": column([True, False], pa.bool_()),
        "y": column([-11, -1, 2, 7], pa.int8()),
        "i": column(range(-7, 8), pa.int32()),
        "n": column([-3, -2, -1, 1, 2, 3, 7], pa.int32()),
        "l": column([0, -1, 5, 2**53 + 1, -(2**40), 1_700_000_000], pa.int64()),
        "f": column([0.0, 0.1, -1.5, 2.5, 16777216.0], pa.float32()),
        "x": column(DOUBLES, pa.float64()),
        "odd": column([*DOUBLES, NAN, INF, -INF, 1e300, -1e-300, 1e20], pa.float64()),
        "m": decimals(10, 2, 10, "0.50", "2.50", "-2.50"),
        "p": decimals(15, 4, 15),
        "w": decimals(38, 18, 26),
        "v": decimals(38, 2, 24),
        "c": decimals(2, 2, 1),
        "s": column(WORDS, pa.string()),
        "r": column(["", "a", "b", ",", "ab", "😀", " x"], pa.string()),
        "ns": column(NUMBER_TEXTS, pa.string()),
        "ds": column(TIME_TEXTS, pa.string()),
        "bin": column([b"", b"abc"], pa.binary()),
        "d": column([each.date() for each in old], pa.date32()),
        "ts": column([each.replace(tzinfo=UTC) for each in old], pa.timestamp("us", "UTC")),
        "recent": column([each.replace(tzinfo=UTC) for each in moments], pa.timestamp("us", "UTC")),
        "ntz": column(moments, pa.timestamp("us")),
        "st": column([{"x": 1, "at": moments[1]}, {"x": None, "at": None}], point),
        "arr": column([["b", None, "a"], ["z"], [None]], pa.list_(pa.string())),
        "mp": column([[("a", 1), ("b", None)], []], pa.map_(pa.string(), pa.int32())),
    }
    u = {
        "id": pa.array([0, 1, 1, 2, 500, None], pa.int32()),
        "g": ["a", "a", "b", None, "z", "c"],
        "day": [date(2024, 1, 1) + timedelta(days) for days in (0, 1, 1, 5, 9, 30)],
    }
    codes = (*range(1, 0xD800), *range(0xE000, 0x1F000))
    letters = ["".join(map(chr, codes[n : n + 16])) for n in range(0, len(codes), 16)]
    return {"t": pa.table(t), "u": pa.table(u), "letters": pa.table({"letter": letters})}


def _each(text):
    return [
        part.strip() for line in text.splitlines() for part in line.split(" ; ") if part.strip()
    ]


def _paragraphs(text):
    return text.strip().split("\n\n")


EXPRESSIONS = {
    "literals": _each(r"""
        1 ; -2147483648 ; 2147483648 ; 9223372036854775808 ; 1Y ; 2S ; 3L ; 1.50 ; 0.06 ; .5 ; 0.0
        1e3 ; 1.5F ; 1.5D ; 10BD ; 1.5e2BD ; - 5 ; -(5) ; +i ; true ; 'a\'b' ; "dq" ; 'it''s'
        'a\tb\n\\\q\%' ; '\u00e9\101\0' ; r'\d' ; DATE '2024-02-29'
        TIMESTAMP '2024-01-05 10:00:00+02:00' ; TIMESTAMP_NTZ '2024-01-05 10:00:00'
        CAST(NULL AS decimal(5,1))
    """),
    "arithmetic": _each("""
        y + y ; y * 2 ; i + l ; i - f ; f * f ; f + x ; -y ; -m ; 1 + i % 4 * 2 ; m + 1 ; m + i
        m - p ; m * 3 ; m * 3L ; m * 3Y ; m * y ; m * m ; p * p ; p * m * c ; m * 0.5 ; m + x
        m * f ; w + p ; w * w ; w * m ; w * n ; v * c ; (1 - c) * m * (1 + c) ; i + NULL ; abs(m)
        abs(y) ; abs(odd) ; round(m) ; round(p, 2) ; round(m, 5) ; round(x) ; round(x, 2)
        round(odd, 8) ; round(f, 1) ; round(i, 1) ; round(w, 3) ; floor(m) ; ceil(p) ; ceil(c)
        floor(x) ; ceil(x) ; floor(i) ; sign(m) ; sign(odd) ; sqrt(odd) ; sqrt(m) ; isnan(odd)
    """),
    "division": _each("""
        i / n ; 7 / 2 ; l / 3 ; f / n ; x / n ; odd / 3 ; m / n ; m / 3 ; 100.00 * m / p ; m / p
        p / m ; n / m ; 1 / c ; m / 7.0 ; w / m ; m / w ; v / m ; v / 3 ; v / v ; w / w ; i div n
        l div -7 ; i % n ; l % 7 ; y % y ; x % n ; odd % 2 ; f % 2F ; m % n ; p % m ; m % 0.3
        pmod(i, n) ; pmod(x, n) ; pmod(m, 7) ; mod(i, n) ; try_divide(n, i) ; try_divide(m, i)
        try_divide(1, x) ; NULL / i ; CASE WHEN i <> 0 THEN n / i END ; if(i = 0, 0, m / i)
        i <> 0 AND 7 / i > 1 ; i = 0 OR 7 % i > 1 ; n / nullif(i, 0) ; CAST(NULL AS int) / 0
    """),
    "nulls": _each("""
        i = n ; i <=> n ; i IS DISTINCT FROM n ; b AND i > 0 ; b OR i > 0 ; NOT b ; b IS TRUE
        b IS NOT FALSE ; i IS NULL ; st IS NOT NULL ; i IN (1, NULL) ; i NOT IN (1, 2)
        i NOT IN (1, NULL) ; m IN (0.5, 2) ; i BETWEEN n AND 3 ; i NOT BETWEEN -1 AND n
        coalesce(i, m) ; coalesce(NULL, f, i) ; nvl(y, l) ; coalesce(w, v) ; nvl2(i, s, r)
        nullif(m, 0.5) ; ifnull(d, ts) ; if(b, 1, 2.5) ; greatest(i, n, y) ; least(m, p)
        greatest(odd, x) ; least(s, r) ; CASE g WHEN 'a' THEN 1 WHEN NULL THEN 2 ELSE 3L END
        CASE WHEN b THEN m ELSE 0 END ; odd > 1 ; odd = odd ; odd <= x ; f = 0.1 ; f = x
        l = l + 0.0D ; w > v ; m < x ; s < r ; i = '3' ; m > '0.5' ; b = 'true' ; d < '2024-02-01'
        ts >= '2024-01-31 12:00:00' ; i = 1 IS NULL ; i < n IN (true) ; NOT i = 1 ; d = ts
        ntz < ts ; concat(s, r) ; s || i || b ; concat_ws('-', s, i, r)
        concat_ws(r, 'a', NULL, 'b')
    """),
    "casts": _each("""
        CAST(x AS bigint) ; CAST(m AS int) ; try_cast(odd AS int) ; try_cast(l AS int)
        try_cast(p AS tinyint) ; CAST(f AS double) ; CAST(odd AS float) ; CAST(l AS float)
        CAST(l AS double) ; CAST(m AS double) ; CAST(p AS double) ; CAST(w AS double)
        CAST(v AS double) ; CAST(p AS float) ; CAST(x AS decimal(30,2)) ; CAST(x AS decimal(30,7))
        try_cast(odd AS decimal(10,2)) ; CAST(f AS decimal(20,10)) ; CAST(m AS decimal)
        CAST(p AS decimal(20,1)) ; try_cast(p AS decimal(5,2)) ; CAST(b AS int)
        CAST(b AS decimal(3,1)) ; CAST(odd AS boolean) ; CAST(m AS string) ; CAST(c AS string)
        CAST(w AS string) ; CAST(l AS string) ; CAST(d AS string) ; CAST(ts AS string)
        CAST(ntz AS string) ; CAST(bin AS string) ; CAST(s AS binary) ; CAST(ts AS date)
        CAST(d AS timestamp) ; CAST(ts AS timestamp_ntz) ; CAST(ts AS bigint) ; i::long
        CAST(i AS timestamp) ; try_cast(ns AS int) ; try_cast(ns AS bigint) ; try_cast(ns AS double)
        try_cast(ns AS float) ; try_cast(ns AS decimal(10,2)) ; try_cast(ns AS boolean)
        try_cast(ds AS date) ; try_cast(ds AS timestamp) ; try_cast(ds AS timestamp_ntz) ; int(m)
        string(i) ; date(ts) ; double(m)
    """),
    "times": _each("""
        year(d) ; quarter(ts) ; month(ntz) ; day(d) ; dayofweek(d) ; weekday(d) ; dayofyear(d)
        weekofyear(d) ; hour(ts) ; minute(ntz) ; second(ts) ; extract(year FROM d)
        extract(second FROM ts) ; extract(dow FROM d) ; extract(week FROM ts) ; date_part('doy', d)
        d + 1 ; d - i ; date_add(ts, i) ; date_sub(d, y) ; datediff(d, ts) ; add_months(d, abs(i))
        last_day(d) ; d + INTERVAL 1 MONTH ; d - INTERVAL '3' DAY ; d + INTERVAL 2 HOURS
        ts + INTERVAL 1 YEAR ; ntz - INTERVAL 90 MINUTES ; d + INTERVAL 2 WEEKS
        ts + INTERVAL '-1' DAY ; trunc(d, 'MM') ; trunc(ts, 'week') ; trunc(d, 'year')
        date_trunc('hour', ts) ; date_trunc('quarter', d) ; date_trunc('day', ntz)
        date_trunc('second', ts) ; to_date(ts) ; to_timestamp(d) ; make_date(2024, abs(n), 28)
        unix_seconds(ts) ; unix_micros(ts) ; timestamp_seconds(i) ; timestamp_millis(i)
        date_format(ts, 'yyyy-MM-dd HH:mm:ss.SSS') ; date_format(d, 'E, d MMM yy')
        date_format(recent, "EEEE MMMM M H hh a 'at 5%' SSSSSS")
    """),
    "time zones": [
        f"{function}(recent, '{zone}')"
        for function in ("from_utc_timestamp", "to_utc_timestamp")
        for zone in ("Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "UTC", "-03:30")
    ]
    + [
        "convert_timezone('Europe/Berlin', 'Asia/Kolkata', ntz)",
        "from_utc_timestamp(ntz, 'Asia/Tokyo')",
    ],
    "strings": _each(r"""
        length(s) ; length(bin) ; length(i) ; octet_length(s) ; upper(s) ; lower(s)
        upper((SELECT max(g) FROM u) || 'ß') ; substring(s, i, n) ; substr(s, i)
        substring(s FROM 2 FOR n) ; substring(s, 0, 2) ; left(s, i) ; right(s, i) ; trim(s)
        ltrim(s) ; rtrim(s) ; trim(BOTH r FROM s) ; trim(LEADING 'a ' FROM s)
        trim(TRAILING r FROM s) ; btrim(s, r) ; lpad(s, i, r) ; rpad(s, i, r) ; lpad(i, 4, '0')
        rpad(s, 5) ; instr(s, r) ; locate(r, s) ; position(r IN s) ; replace(s, r, '-')
        replace(s, 'a') ; repeat(r, i) ; reverse(s) ; contains(s, r) ; startswith(s, r)
        endswith(s, r) ; split_part(s, ',', 2) ; split_part(s, ',', -1) ; md5(s) ; sha1(bin)
        sha2(s, 256) ; s LIKE 'a%' ; s LIKE '_x_' ; s NOT LIKE '%\%\_%' ; s LIKE '%!%%' ESCAPE '!'
        s LIKE '' ; s NOT LIKE 'a_b' ESCAPE '!' ; s LIKE 'a\\\\b' ; s ILIKE 'aB%' ; s LIKE '%e_'
        s RLIKE '^[a-z]+$' ; s RLIKE 'x.' ; s NOT RLIKE r'\s' ; s RLIKE r'^\w*$|\d{2}'
        regexp_like(s, r'[^\s\d]{4,}') ; regexp_extract(s, r'(\d+)(c)?')
        regexp_extract(s, r'(\d+)(c)?', 2) ; regexp_extract(s, '([a-z]+)$', 1)
        regexp_extract(s, '.', 0) ; regexp_replace(s, r'(\d)(\d)?', '<$2$1>')
        regexp_replace(s, '^.', '*')
    """),
    "precedence": _each("""
        -i % 3 ; 2 * -i ; i - -1 ; i -1 ; !b ; NOT i BETWEEN 1 AND 3 ; NOT b AND b ; NOT i IS NULL
        '1'::int ; i div n * 2 ; i * 7 div n ; i + 1 || 'a' ; 'a' || i * 2 ; i BETWEEN 1 AND 3 AND b
        m * int(3) ; m * (3) ; m * -3 ; m * round(3) ; m * +3 ; d + INTERVAL '1 day'
        CAST(CAST(i AS string) AS int) ; 3 - m / 10L ; CAST(double('nan') AS decimal(5,1))
        CAST('1e3' AS double) ; CAST(' 1.25 ' AS decimal(3,1)) ; 0 * m ; i IN (1, 2.5) ; w IN (1, v)
        coalesce('5', i) ; if(b, '2020-01-01', d) ; round(-0.5D) ; 0.00 + y
    """),
    "nested": _each("""
        st ; st.x ; t.st.at ; arr ; arr[0] ; mp ; mp['a'] ; mp[g] ; size(arr) ; size(mp)
        sort_array(arr) ; array_join(arr, '+') ; named_struct('a', i, 'b', ts) ; coalesce(arr, arr)
        if(b, st, NULL)
    """),
}

QUERIES = _paragraphs("""
    SELECT letter, upper(letter) AS up, lower(letter) AS down FROM letters

    SELECT ID, CAST(i AS long), T.G, st.X, (n) FROM t

    SELECT * EXCEPT (mp, st) FROM t WHERE odd > 1

    SELECT 1 AS one

    SELECT upper(s) AS up, lower(max(s)) AS down, length(upper(s)) AS n FROM t GROUP BY upper(s)

    SELECT try_cast(i AS long), CAST((t.n) AS string) FROM t

    SELECT 1 AS one, 'a' AS two, count(*) AS n FROM t WHERE id < 0 GROUP BY ALL

    SELECT 1 AS one, count(*) AS n FROM t WHERE id < 0 GROUP BY 1

    SELECT 1 AS one FROM t HAVING max(id) > 3

    SELECT g, count(*) AS n FROM t GROUP BY g WITH ROLLUP

    SELECT g, upper(g) AS up, count(g) AS n FROM t GROUP BY ROLLUP (g)

    SELECT id, -i AS i FROM t ORDER BY i + id, id LIMIT 5

    SELECT id, sum(CASE WHEN i <> 0 THEN m / i END) AS a, max(if(i = 0, 0, m / i)) AS b FROM t GROUP
    BY id

    SELECT id FROM t WHERE ns RLIKE '^[0-9]{1,3}$' AND CAST(ns AS int) > 5

    SELECT id FROM t WHERE i NOT IN (SELECT id FROM u WHERE u.g = t.g)

    SELECT odd, count(*) AS n FROM t a JOIN t b USING (odd) GROUP BY odd

    WITH r AS (SELECT *, row_number() OVER (ORDER BY b) AS k FROM (SELECT b, i, s FROM t)) SELECT
    one.i, two.s FROM r one JOIN r two USING (k)

    SELECT g, count(i) AS a, count(DISTINCT i, n) AS b, sum(i) AS c, sum(m) AS d, avg(m) AS e,
    avg(p) AS f, avg(w) AS h, avg(i) AS j, avg(c) AS k, min(s) AS o, max(odd) AS q, count_if(b) AS
    r, bool_and(b) AS t, bool_or(b) AS u, sum(DISTINCT y) AS v, sum(i) FILTER (WHERE b) AS z,
    avg(DISTINCT m) AS aa, max_by(s, id) AS ab, min_by(i, id) AS ac, avg(id) FILTER (WHERE b) AS ad,
    sort_array(collect_set(r)) AS ae, sort_array(collect_list(i)) AS af FROM t GROUP BY g

    SELECT id % 80 AS k, avg(m) AS a, avg(c) AS b, avg(p) AS d FROM t GROUP BY k

    SELECT id, sum(odd) AS a, avg(f) AS b, sum(x) FILTER (WHERE b) AS c FROM t GROUP BY 1

    SELECT g, sum(i / 4) AS a, avg(i / 8) AS b FROM t GROUP BY ALL

    SELECT count(i) AS a, sum(m) AS b, avg(x) AS c, avg(m) AS d, count_if(b) AS e FROM t WHERE id <
    0

    SELECT g, b, grouping(b) AS k, count(*) AS n FROM t GROUP BY ROLLUP (g, b)

    SELECT g, count(*) AS n FROM t WHERE id < 0 GROUP BY CUBE (g)

    SELECT g, b, sum(i) AS n FROM t GROUP BY GROUPING SETS ((g), (g, b), ())

    SELECT upper(g) || '!' AS k, sum(i) AS i FROM t GROUP BY upper(g) HAVING i > 0 OR sum(i) < -5

    SELECT i + 1 AS a, a * 2 AS twice, n AS i, i AS old FROM t

    SELECT DISTINCT g, odd, st FROM t

    SELECT id, i FROM t ORDER BY i DESC, id LIMIT 7 OFFSET 2

    SELECT -id AS id FROM t ORDER BY m, id LIMIT 20

    SELECT g FROM t GROUP BY g ORDER BY sum(id) DESC LIMIT 2

    SELECT * FROM (SELECT id, i, g FROM t) a JOIN u USING (g, id)

    SELECT * FROM (SELECT id, i FROM t) a FULL JOIN u USING (id)

    SELECT id, a.id AS own, day FROM t a RIGHT JOIN u USING (id)

    SELECT t.id, u.day FROM t LEFT JOIN u ON t.g = u.g AND t.i > u.id

    SELECT id FROM t LEFT ANTI JOIN u ON t.g = u.g

    SELECT * FROM u SEMI JOIN t USING (id)

    SELECT a.id, b.g, c.day FROM u a, u b RIGHT JOIN u c ON b.id = c.id + 1

    SELECT id FROM t WHERE id NOT IN (SELECT id FROM u)

    SELECT id, id IN (SELECT id FROM u WHERE id > 0) AS k FROM t WHERE i <> 0 AND 10 / i > 2

    SELECT id, (SELECT count(*) FROM u WHERE u.g = t.g) AS n FROM t

    SELECT id FROM t WHERE NOT EXISTS (SELECT * FROM u WHERE u.id = t.i)

    SELECT i AS a, g FROM t UNION SELECT m, NULL FROM t

    SELECT i FROM t EXCEPT ALL SELECT id FROM u

    SELECT 1 AS a UNION SELECT 2 INTERSECT SELECT 3

    SELECT g FROM t INTERSECT ALL SELECT g FROM u

    SELECT id FROM t UNION ALL SELECT id FROM u ORDER BY id DESC LIMIT 3

    WITH t(k) AS (SELECT id FROM t), b AS (SELECT max(k) AS k FROM t) SELECT k FROM t JOIN b USING
    (k)

    SELECT * FROM VALUES (1, 'a'), (2.5, NULL) AS v(n, s)

    SELECT id, rank() OVER w AS a, dense_rank() OVER w AS b, percent_rank() OVER w AS c, cume_dist()
    OVER w AS d, sum(m) OVER w AS e, avg(m) OVER w AS f, sum(i / 2) OVER w AS h, count(*) OVER () AS
    j, avg(id) OVER w AS k, sum(id) OVER (ORDER BY i RANGE BETWEEN 2 PRECEDING AND 1 FOLLOWING) AS l
    FROM t WINDOW w AS (PARTITION BY g ORDER BY i DESC)

    SELECT id, row_number() OVER (PARTITION BY g ORDER BY id) AS a, lag(i) OVER (PARTITION BY g
    ORDER BY id) AS b, lead(i, 2, 0) OVER (PARTITION BY g ORDER BY id) AS c, ntile(7) OVER
    (PARTITION BY g ORDER BY id) AS d, first_value(i) OVER (PARTITION BY g ORDER BY id) AS e,
    last(i) IGNORE NULLS OVER (PARTITION BY g ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND
    UNBOUNDED FOLLOWING) AS f, sum(i / 2) OVER (PARTITION BY g ORDER BY id ROWS 2 PRECEDING) AS h
    FROM t

    SELECT g, row_number() OVER (ORDER BY sum(id)) AS a, sum(sum(m)) OVER () AS b FROM t GROUP BY 1

    SELECT count(*) AS n FROM u WHERE day < current_date AND day < current_date()
""")
QUERIES.append("SELECT count(*) AS n FROM t /* a comment */ -- and another\n;")

UNSETTLED = _paragraphs("""
    SELECT g, sum(x) AS a, avg(odd) AS b, sum(f) AS c, avg(l) AS d, sum(x / 7) AS e FROM t GROUP BY
    g

    SELECT g, max_by(s, i) AS a, min_by(n, b) AS c FROM t GROUP BY g

    SELECT s, i FROM t ORDER BY b LIMIT 9

    SELECT s, i, row_number() OVER (ORDER BY b) AS a, lag(n) OVER (ORDER BY b) AS c FROM t

    SELECT s FROM (SELECT *, row_number() OVER (PARTITION BY g ORDER BY b) AS k FROM (SELECT g, b,
    s, odd FROM t)) WHERE k = 1

    SELECT i + 1 AS k, row_number() OVER (ORDER BY count(*)) AS a FROM t GROUP BY k
""")
"""Spark's own results for these depend on the order of rows. Both engines must settle on one."""

FAILING = _each("""
    1 / i ; m / i ; n % i ; n div i ; 1 / x ; pmod(n, i) ; l * l ; y * y * y ; CAST(l AS int)
    CAST(odd AS int) ; CAST(p AS decimal(5,2)) ; CAST(ns AS int) ; CAST(ns AS double)
    CAST(ds AS date) ; CAST(ns AS boolean) ; s = 1 ; arr[1] ; make_date(2023, 2, 29 + i - i) ; v * v
    (SELECT id FROM u)
""")
"""Spark fails on these for some row, and so must a view."""
