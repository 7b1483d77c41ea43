"""Whether a dispatcher and the workers are running."""

from collections import Counter

from redis import Redis

from pixmill.dispatcher.demand import demand
from pixmill.dispatcher.metrics import has_dispatcher
from pixmill.doctor.findings import Finding, Findings, Problem, ok, problem, warning
from pixmill.stages import Queue, Stage
from pixmill.state.index_queue import IndexQueue
from pixmill.state.ledger import Ledger
from pixmill.state.worker_registry import ProcessInfo, WorkerRegistry, ready

SAME = "with the same Redis and the same two buckets"


def check_dispatcher(ledger: Ledger, redis: Redis, namespace: str) -> Findings:
    if not has_dispatcher(redis, namespace):
        raise Problem("No dispatcher is running.", f"Start `pixmill dispatcher`, {SAME}.")
    yield ok("A dispatcher is running.")
    if (config := ledger.config()) and config.intake.paused:
        yield warning("The fleet is paused.", "Run `pixmill resume` to continue.")
    if missing := ledger.missing():
        yield warning(
            f"Images are missing from the image bucket ({missing:,}). Their records are kept.",
            "Restore the images, and no model runs. Or `pixmill prune` deletes the records.",
        )


def check_workers(ledger: Ledger, workers: WorkerRegistry, index_queue: IndexQueue) -> Findings:
    config, processes, wanted = (
        ledger.config(),
        workers.alive(),
        demand(ledger, index_queue),
    )
    for queue in (*map(Queue, config.models.stages if config else Stage), Queue.INDEX):
        serving = [process for process in processes if process.stage is queue]
        yield _queue(queue, serving, ledger.models_digest(), has_work=wanted[queue] > 0)
    errors = {process.error: process.worker for process in processes if process.error}
    for error, worker in errors.items():
        yield problem(f"{worker}: {error}", "Run `pixmill doctor` on that worker's machine.")
    for message in workers.problems():
        yield problem(message, "Its log has the cause. If it stays stuck, restart it.")
    if index_error := index_queue.error():
        yield problem(index_error, "See the log of the worker that serves the index queue.")


def _queue(
    queue: Queue, processes: list[ProcessInfo], models_digest: str | None, *, has_work: bool
) -> Finding:
    if devices := Counter(process.device for process in ready(processes, queue, models_digest)):
        where = " and ".join(f"{number} on {device}" for device, number in devices.items())
        return ok(f"Processes ready for {queue}: {where}.")
    if processes:
        return warning(
            f"The processes for {queue} have not loaded the models in use.",
            "A first start downloads them, which takes minutes. The worker's log has any error.",
        )
    start = f"Start `pixmill worker --queues {queue}`, {SAME}"
    if has_work:
        return problem(f"No worker serves {queue}, and work is waiting.", f"{start}.")
    return warning(f"No worker serves {queue}.", f"{start}, unless one starts on demand.")
