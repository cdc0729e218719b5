"""`purge --prove` finds the marker that an S3 client has left for a partition's folder."""

import pyarrow as pa
from deltalake import write_deltalake

from tests.support.erasure import ADA, found, prove
from tests.support.minio import KEY, SECRET
from tests.support.unity import CatalogStandIn


def test_a_folder_in_a_bucket(serve, minio, tmp_path):
    rows = pa.table({"id": [1], "land": ["d/é %"], "email": ["zoe@example.com"]})
    write_deltalake(tmp_path / "t", rows, partition_by=["land", "email"])
    (land,) = (tmp_path / "t").glob("land=*")
    serve({"t": minio.upload(tmp_path / "t", "remains")}, minio.env)
    assert not found(prove(tmp_path, f"email = '{ADA}'", env=minio.env))
    minio.client.put_object(Bucket="lake", Key=f"remains/{land.name}/email=ada%40example.com/")
    done = prove(tmp_path, f"email = '{ADA}'", env=minio.env)
    assert found(done) == {"s3://lake/remains/land=*/email=*/": "is"}


def test_folders_of_a_table_whose_catalog_lends_the_credentials(serve, minio, tmp_path):
    rows = pa.table({"id": [1], "land": ["de"], "email": ["zoe@example.com"]})
    write_deltalake(tmp_path / "t", rows, partition_by=["land", "email"])
    env, condition = {"AWS_ENDPOINT_URL": minio.endpoint}, f"email = '{ADA}'"
    with CatalogStandIn(tmp_path, (KEY, SECRET)) as catalog:
        table = catalog.register("s", "t", minio.upload(tmp_path / "t", "lent"))
        serve({"t": table}, env, catalogs=catalog.settings())
        assert not found(prove(tmp_path, condition, env=env))
        for key in ("land=de/email=ada%40example.com/", "email=ada%40example.com_$folder$"):
            minio.client.put_object(Bucket="lake", Key=f"lent/{key}")
        assert found(prove(tmp_path, condition, env=env)) == {
            "s3://lake/lent/land=*/email=*/": "is",
            "s3://lake/lent/email=*/": "is",
        }
