"""Whether a dispatcher and the workers are there."""

from collections import Counter

from pixmill.app import Mill
from pixmill.dispatcher.demand import demand
from pixmill.dispatcher.metrics import has_dispatcher
from pixmill.doctor.findings import Finding, Findings, Problem, ok, problem, warning
from pixmill.stages import Queue, Stage
from pixmill.state.worker_registry import Slot, ready

SAME = "with the same Redis and the same two buckets"


def check_dispatcher(mill: Mill) -> Findings:
    if not has_dispatcher(mill):
        raise Problem("No dispatcher is running.", f"Start `pixmill dispatcher`, {SAME}.")
    yield ok("A dispatcher is running.")
    if (config := mill.ledger.config()) and config.intake.paused:
        yield warning("The fleet is paused.", "`pixmill resume` goes on.")


def check_workers(mill: Mill) -> Findings:
    config, slots, wanted = mill.ledger.config(), mill.roster.alive(), demand(mill)
    for queue in (*map(Queue, config.models.stages if config else Stage), Queue.INDEX):
        serving = [slot for slot in slots if slot.stage is queue]
        yield _queue(queue, serving, mill.ledger.plan(), has_work=wanted[queue] > 0)
    for error, worker in {slot.error: slot.worker for slot in slots if slot.error}.items():
        yield problem(f"{worker}: {error}", "Run `pixmill doctor` on that worker's machine.")
    for trouble in mill.roster.troubles():
        yield problem(trouble, "Its log has the cause. If it stays stuck, restart it.")
    if of_index := mill.backlog.error():
        yield problem(of_index, "See the log of the worker that serves the index queue.")


def _queue(queue: Queue, slots: list[Slot], plan: str | None, *, has_work: bool) -> Finding:
    if devices := Counter(slot.device for slot in ready(slots, queue, plan)):
        where = " and ".join(f"{number} on {device}" for device, number in devices.items())
        return ok(f"Processes ready for {queue}: {where}.")
    if slots:
        return warning(
            f"The processes for {queue} have not loaded the models in use.",
            "A first start downloads them, which takes minutes. The worker's log has any error.",
        )
    start = f"Start `pixmill worker --queues {queue}`, {SAME}"
    if has_work:
        return problem(f"No worker serves {queue}, and work waits.", f"{start}.")
    return warning(f"No worker serves {queue}.", f"{start}, unless one starts on demand.")
