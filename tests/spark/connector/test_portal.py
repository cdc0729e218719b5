"""The portal's snippet for Spark works as it is."""

import re
from html import unescape

from tests.spark.conftest import DELTA_VERSION
from tests.support.pages import portal_of


def test_the_snippet(spark, administered):
    _, acme = administered.serve_sales()
    html = portal_of(acme).open("code", name="sales.eu.orders").reply.text
    (code,) = (
        unescape(each)
        for each in re.findall("<code>(.*?)</code>", html, re.DOTALL)
        if "pyspark" in each
    )
    assert f"delta-sharing-spark_4.1_2.13:{DELTA_VERSION}" in code
    # The JVM's working directory was fixed when the session began.
    exec(code.replace("acme.share", acme.profile), names := {})
    assert sorted(row.id for row in names["rows"].collect()) == [11, 12]
