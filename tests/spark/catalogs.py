"""Gives Spark a server's Iceberg catalog."""

from uuid import uuid4


def iceberg_catalog(spark, server, **options):
    """Gives the name of a new catalog of the share `s`."""
    name = f"shared_{uuid4().hex}"
    usual = {"type": "rest", "uri": f"{server.endpoint}/iceberg", "warehouse": "s"}
    spark.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
    for key, value in (usual | options).items():
        spark.conf.set(f"spark.sql.catalog.{name}.{key}", value)
    return name
