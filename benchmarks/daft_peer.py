"""Daft doing Pixmill's job on its native runner, as its guide to batch inference lays it out.

Daft downloads and writes. It decodes with its own functions, or at reduced size in a UDF. The
model is a UDF in the same process, so no pixels are copied to another. peer_runs.py starts it.
"""

import os
import threading
from functools import cache
from typing import Any

from benchmarks.peer_job import (
    Job,
    Model,
    decode_reduced,
    image_path,
    jobs_from_arguments,
    timing,
)


@cache
def loaded(job: Job) -> tuple[Model, threading.Semaphore]:
    """Daft calls a UDF from a thread for each core. The semaphore limits calls of the model."""
    return Model(job), threading.Semaphore(job.actors)


def pixels_of(job: Job, jpegs: Any) -> Any:
    import daft
    import pyarrow
    from daft.functions import decode_image, resize

    if job.native_decoder:
        images = resize(decode_image(jpegs, mode="RGB"), job.side, job.side)
        return images.cast(daft.DataType.image("RGB", job.side, job.side))
    size = job.side * job.side * 3
    dtype = daft.DataType.fixed_size_list(daft.DataType.uint8(), size)

    # Pillow releases the GIL while it decodes and resizes.
    @daft.func.batch(return_dtype=dtype, batch_size=job.block_size, use_process=False)
    def decode(files: daft.Series) -> Any:
        pixels = decode_reduced(files.to_pylist(), job.side)
        return pyarrow.FixedSizeListArray.from_arrays(pixels.reshape(-1), size)

    return decode(jpegs)


def outputs_of(job: Job, pixels: Any) -> Any:
    import daft

    @daft.func.batch(
        return_dtype=daft.DataType.binary(), batch_size=job.batch_size, use_process=False
    )
    def infer(images: daft.Series) -> list[bytes]:
        from benchmarks.daft_peer import loaded  # Daft pickles this function, but not a module

        model, calls = loaded(job)
        values = images.to_arrow()
        flat = getattr(values, "storage", values).flatten().to_numpy()
        with calls:
            return model(flat.reshape(-1, job.side, job.side, 3))

    return infer(pixels)


def run_query(job: Job, keys: list[str]) -> None:
    import daft
    from daft.functions import download, upload

    s3 = daft.io.S3Config(
        endpoint_url=os.environ["AWS_ENDPOINT_URL"],
        key_id=os.environ["AWS_ACCESS_KEY_ID"],
        access_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        region_name=os.environ["AWS_DEFAULT_REGION"],
        use_ssl=False,
    )
    config, path = daft.io.IOConfig(s3=s3), daft.col("path")
    # A morsel that is smaller than the batch would split each call of the model.
    morsel = max(job.block_size, job.batch_size)
    daft.set_execution_config(default_morsel_size=morsel, maintain_order=False)
    frame = (
        daft.from_pydict({"path": [image_path(key) for key in keys]})
        .into_batches(job.block_size)
        .with_column("pixels", pixels_of(job, download(daft.lit("s3://") + path, io_config=config)))
        .into_batches(job.batch_size)
        .select(path, outputs_of(job, daft.col("pixels")).alias("output"))
    )
    if job.words:
        target = daft.lit(f"s3://{job.output}/") + path
        frame.select(upload(daft.col("output"), target, io_config=config)).collect()
    else:
        frame.write_parquet(f"s3://{job.output}", io_config=config)


def main() -> None:
    jobs = jobs_from_arguments()
    from benchmarks.daft_peer import loaded  # the same cache as the UDF's

    for job in jobs:
        warm_up, timed = job.read_keys()
        loaded(job)
        run_query(job, warm_up)
        with timing(job, embedded=len(warm_up)):
            run_query(job, timed)


if __name__ == "__main__":
    main()
