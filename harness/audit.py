"""An audit of the two buckets that uses none of Pixmill's code for keys, records or counting."""

import base64
import hashlib
import io
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import lancedb
import numpy as np
from PIL import Image


def audit(fleet, *, captions=False, embed=None):
    """One line for each thing that is wrong. Empty if every image has its one right record.

    `embed` gives the vector of an image's bytes, to catch one that landed in another's record.
    """

    def read(bucket, key):
        return fleet.s3.get_object(Bucket=bucket, Key=key)["Body"].read()

    images = fleet.listing(fleet.images)
    names = list(fleet.listing(fleet.results, "records/"))
    with ThreadPoolExecutor(4) as threads:
        records = list(threads.map(lambda name: json.loads(read(fleet.results, name)), names))
        contents = dict(
            zip(images, threads.map(lambda key: read(fleet.images, key), images), strict=True)
        )

    problems = [
        f"damaged: {name}" for name, one in zip(names, records, strict=True) if _is_damaged(one)
    ]
    records = [record for record in records if not _is_damaged(record)]
    by_key = {record["source"]["key"]: record for record in records}
    copies = Counter(record["source"]["key"] for record in records)
    problems += [f"twice: {key}" for key, count in copies.items() if count > 1]
    problems += [f"orphaned: {key}" for key in by_key.keys() - images.keys()]
    expected = Counter(pending=0, done=0, failed=0, skipped=0)
    for key, etag in images.items():
        fate = _fate(key, contents[key])
        expected[fate] += 1
        if problem := _problem(fate, by_key.get(key), etag, contents[key], captions, embed):
            problems.append(f"{problem}: {key}")

    counted = fleet.json("status")
    for name, count in expected.items():
        if counted[name] != count:
            problems.append(f"miscounted: {counted[name]} {name}, and the buckets say {count}")
    return problems


def audit_index(fleet):
    """The table is read as any user of LanceDB would, so that nothing brings it up to date."""
    prefix = f"index/{fleet.images}"
    current = fleet.s3.get_object(Bucket=fleet.results, Key=f"{prefix}/current.json")["Body"]
    options = {name: value for name, value in fleet.variables.items() if name.startswith("AWS_")}
    database = lancedb.connect(
        f"s3://{fleet.results}/{prefix}", storage_options=options | {"allow_http": "true"}
    )
    table = database.open_table(json.load(current)["table"])
    rows = Counter(table.search().select(["record_etag"]).to_arrow()["record_etag"].to_pylist())
    records = Counter(fleet.listing(fleet.results, "records/").values())
    return [
        *(f"unindexed: the record {etag}" for etag in records - rows),
        *(f"stale in the index: the record {etag}" for etag in rows - records),
    ]


def _is_damaged(record):
    try:
        json.dumps(record, allow_nan=False)
        base64.b64decode(record.get("fingerprint", ""), validate=True)
        for embedding in record.get("embeddings", []):
            vector = np.frombuffer(base64.b64decode(embedding["vector"], validate=True), "<f2")
            if not abs(np.linalg.norm(vector.astype(float)) - 1) < 0.01 or "image" not in record:
                return True
        return not record["source"]["key"]
    except (KeyError, ValueError):
        return True


def _fate(key, data):
    if data.endswith((b"MARK:crash", b"MARK:hang", b"MARK:raise")):
        return "failed"
    try:
        Image.open(io.BytesIO(data)).load()
    except OSError:
        return "failed" if key.endswith((".jpg", ".png")) else "skipped"
    return "done"


def _problem(fate, record, etag, data, captions, embed):
    if fate == "skipped":
        return record and "orphaned"
    if record is None:
        return "missing"
    if record["source"]["etag"] != etag or record["source"]["bytes"] != len(data):
        return "stale"
    if "missing" in record:
        return "held back"
    if fate == "failed":
        return None if record.get("error", {}).get("code") and "tags" not in record else "misread"
    if "error" in record or "tags" not in record or (captions and "caption" not in record):
        return "unfinished"
    vector = np.frombuffer(base64.b64decode(record["embeddings"][0]["vector"]), "<f2")
    own = vector if embed is None else embed(data)
    is_own = len(vector) == len(own) and np.allclose(vector, own, atol=2e-3)
    return (
        None
        if is_own and record["source"]["sha256"] == hashlib.sha256(data).hexdigest()
        else "mixed"
    )
