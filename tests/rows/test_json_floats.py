"""A 32-bit float has the same few digits in JSON as in CSV, and reads back as itself."""

import io
import json
import random

import pyarrow as pa

from sharing_server.rows.json_lines import json_texts, write_rows

FLOAT = pa.float32()


def lines_of(values):
    write_rows(pa.table({"v": values}), output := io.BytesIO())
    return output.getvalue().decode().splitlines()


def test_at_any_depth_and_beside_other_values():
    fields = {"f": FLOAT, "l": pa.list_(FLOAT), "m": pa.map_(FLOAT, FLOAT), "d": pa.float64()}
    odd = [None, float("nan"), float("inf"), float("-inf"), -0.0]
    row = {"f": 0.1, "l": [0.3, *odd], "m": [(1.1, 2.2)], "d": 0.1 + 0.2}
    values = pa.array([row, None, row], pa.struct(fields)).slice(1)
    text = (
        '{"f":0.1,"l":[0.3,null,"NaN","Infinity","-Infinity",-0.0],"m":[[1.1,2.2]],'
        '"d":0.30000000000000004}'
    )
    assert json_texts(values).to_pylist() == [None, text]
    assert lines_of(values) == ['{"v":null}', f'{{"v":{text}}}']


def test_no_float_is_changed():
    bits = [1, 0x7F7FFFFF, *random.Random(0).choices(range(0x7F800000), k=5000)]
    floats = pa.array(bits, pa.uint32()).view(FLOAT)
    assert pa.array([json.loads(line)["v"] for line in lines_of(floats)], FLOAT) == floats
