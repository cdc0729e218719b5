"""`purge --prove` finds the marker that an S3 client has left for a partition's folder."""

import pyarrow as pa
from deltalake import write_deltalake

from tests.support.erasure import ADA, found, prove


def test_a_folder_in_a_bucket(serve, minio, tmp_path):
    rows = pa.table({"id": [1], "land": ["d/é %"], "email": ["zoe@example.com"]})
    write_deltalake(tmp_path / "t", rows, partition_by=["land", "email"])
    (land,) = (tmp_path / "t").glob("land=*")
    serve({"t": minio.upload(tmp_path / "t", "remains")}, minio.env)
    assert not found(prove(tmp_path, f"email = '{ADA}'", env=minio.env))
    minio.client.put_object(Bucket="lake", Key=f"remains/{land.name}/email=ada%40example.com/")
    done = prove(tmp_path, f"email = '{ADA}'", env=minio.env)
    assert found(done) == {"s3://lake/remains/land=*/email=*/": "is"}
