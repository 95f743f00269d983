"""Where a campaign stands, in lines for a person."""

from collections import Counter

from polsweep.campaign.lock import is_driven
from polsweep.records.manifest import Manifest
from polsweep.records.run_record import Record, read_records
from polsweep.support.storage import Place


def _workers(record: Record) -> str:
    places = [
        f"{worker['node']} (GPU {', '.join(worker['gpus'])})" if worker["gpus"] else worker["node"]
        for worker in record.folder.workers()
    ]
    return f". On {', '.join(places)}." if places else ""


def status_lines(campaign: Place) -> list[str]:
    manifest = Manifest.read(campaign)
    has_driver, lines, states = is_driven(campaign), [], Counter[str]()
    for record in read_records(campaign, manifest):
        state = record.status
        if has_driver and state == "unfinished":
            state = "running" if record.run_id in manifest.active else "waiting"
        states[state] += 1
        workers = _workers(record) if state == "running" else ""
        lines.append(f"{record.run_id}  {record.name}: {record.outcome(state)}{workers}")
    counts = ", ".join(f"{count} {name}" for name, count in states.items()) or "no runs yet"
    if manifest.complete or has_driver:
        return [*lines, f"{manifest.name} {'has ended' if manifest.complete else 'is running'}: {counts}."]
    return [*lines, f"{manifest.name} was stopped: {counts}. Run its job again to resume it."]
