"""Ray Data doing Pixmill's job, as its guide to batch inference lays it out.

Files are read from S3, decoded at reduced size by tasks, embedded by a pool of actors that load
the model once, and written by tasks. peer_runs.py starts it.
"""

import os
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from posixpath import commonpath, dirname
from typing import Any

import psutil

from benchmarks.peer_job import (
    WARM_UP,
    Job,
    Model,
    decode_reduced,
    image_path,
    jobs_from_arguments,
    timing,
)

Batch = dict[str, Any]

# The warm-up is over when nothing has been embedded for this many seconds.
QUIET_SECONDS = {"cpu": 6, "cuda": 1.5}
# Ray's default share of the memory for its object store.
OBJECT_STORE_SHARE = 0.3


def decode(batch: Batch, job: Job) -> Batch:
    # Actors last for one dataset only, so the timed images follow the warm-up in the same one and
    # wait here for the clock. Some have been read by then, which favours Ray.
    while f"/{WARM_UP}/" not in batch["path"][0] and not job.path("started").exists():
        time.sleep(0.02)
    return {"path": batch["path"], "pixels": decode_reduced(batch["bytes"], job.side)}


class Embedder:
    def __init__(self, job: Job) -> None:
        self._model = Model(job)
        # It grows by a byte for each image.
        self._tally = job.path(f"actor-{os.getpid()}").open("ab", buffering=0)

    def __call__(self, batch: Batch) -> Batch:
        outputs = self._model(batch["pixels"])
        self._tally.write(bytes(len(outputs)))
        return {"path": batch["path"], "output": outputs}


@cache
def s3() -> Any:
    import boto3

    return boto3.client("s3")


def write_records(batch: Batch, job: Job) -> Batch:
    from benchmarks.ray_peer import s3  # the imported module's client outlives this task

    bucket = os.environ["PIXMILL_RESULTS_BUCKET"]
    for path, record in zip(batch["path"], batch["output"], strict=True):
        s3().put_object(Bucket=bucket, Key=f"{job.prefix}/{path}", Body=record)
    return {"path": batch["path"]}


def run_dataset(job: Job) -> None:
    import ray
    from pyarrow.fs import S3FileSystem

    files = S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1")
    # Given files instead of folders, Ray would first ask S3 about each one.
    paths = [image_path(commonpath(map(dirname, keys))) for keys in job.read_keys()]
    blocks = max(2, sum(map(len, job.read_keys())) // job.block_size)
    on_gpu = {"num_cpus": 0.01, "num_gpus": 1 / job.actors}
    dataset = (
        ray.data.read_binary_files(
            paths, filesystem=files, include_paths=True, override_num_blocks=blocks
        )
        .map_batches(decode, batch_size=None, fn_args=[job])
        .map_batches(
            Embedder,
            batch_size=job.batch_size,
            compute=ray.data.ActorPoolStrategy(size=job.actors),
            fn_constructor_args=[job],
            **(on_gpu if job.device == "cuda" else {"num_cpus": 1}),
        )
    )
    if job.words:
        dataset.map_batches(write_records, batch_size=None, fn_args=[job]).materialize()
    else:
        dataset.write_parquet(job.output, filesystem=files)


def wait_until_warm(job: Job, running: Future[None]) -> int:
    """Returns how many images have been embedded."""

    def tallies() -> list[int]:
        if running.done():
            running.result()
        return [path.stat().st_size for path in Path(job.folder).glob("actor-*")]

    while len(tallies()) < job.actors:
        time.sleep(0.1)
    embedded = -1
    while embedded != (embedded := sum(tallies())):
        time.sleep(QUIET_SECONDS[job.device])
    return embedded


def start_ray(job: Job) -> None:
    import joblib
    import ray

    # Ray reserves a core for each task and actor. Told of more, it lets them share the real ones.
    options: dict[str, Any] = {"num_cpus": max(joblib.cpu_count(), 2 * job.actors + 2)}
    # A small /dev/shm, as in a container, would otherwise limit the object store.
    wanted = int(OBJECT_STORE_SHARE * psutil.virtual_memory().available)
    if shutil.disk_usage("/dev/shm").free < wanted:
        options |= {"object_store_memory": wanted, "_plasma_directory": os.environ["RAY_TMPDIR"]}
    ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", **options)
    ray.data.DataContext.get_current().enable_progress_bars = False


def main() -> None:
    jobs = jobs_from_arguments()
    start_ray(max(jobs, key=lambda job: job.actors))
    with ThreadPoolExecutor(1) as thread:
        for job in jobs:
            running = thread.submit(run_dataset, job)
            with timing(job, embedded=wait_until_warm(job, running)):
                job.path("started").touch()
                running.result()


if __name__ == "__main__":
    main()
