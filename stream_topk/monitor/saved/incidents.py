"""The incidents, events and diagnoses of all streams as parts, and back."""

from collections.abc import Mapping

from stream_topk.monitor.alerts.alert import Alert
from stream_topk.monitor.alerts.incidents import Incident, Incidents
from stream_topk.monitor.saved.parts import decode, encode

_COUNT, _EVENTS, _OPEN, _DIAGNOSES = "event_count", "events/", "incidents/", "diagnoses/"
_EVENTS_PER_PART = 50


class IncidentWriter:
    """Gives the parts that differ from those it last gave or read."""

    def __init__(self, incidents: Incidents) -> None:
        self._incidents = incidents
        self._diagnoses: dict[str, int] = {}

    @property
    def dirty(self) -> bool:
        incidents = self._incidents
        return bool(
            incidents.unsaved
            or incidents.unsaved_events
            or self._diagnoses.keys() - incidents.diagnoses.keys()
        )

    def changes(self) -> dict[str, bytes | None]:
        incidents = self._incidents
        records: dict[str, object] = {
            f"{_OPEN}{first}": each for first, each in incidents.unsaved.items()
        }
        for block in {number // _EVENTS_PER_PART for number in incidents.unsaved_events}:
            numbers = range(block * _EVENTS_PER_PART, (block + 1) * _EVENTS_PER_PART)
            kept = {
                number: incidents.events[number] for number in numbers if number in incidents.events
            }
            records |= {f"{_EVENTS}{block}": kept or None, _COUNT: incidents.count}
        diagnoses = {group: kept[0] for group, kept in incidents.diagnoses.items()}
        for group, _ in diagnoses.items() ^ self._diagnoses.items():
            records[_DIAGNOSES + group] = incidents.diagnoses.get(group)
        incidents.unsaved, incidents.unsaved_events, self._diagnoses = {}, set(), diagnoses
        return {
            name: None if record is None else encode(record) for name, record in records.items()
        }

    def restore(self, parts: Mapping[str, bytes], diagnose: bool) -> None:
        """Without `diagnose` the diagnoses go, since they hold the ids of cases."""
        incidents, events, found, opened = self._incidents, dict[int, Alert](), {}, []
        for name in parts:
            if name.startswith(_EVENTS):
                events |= decode(parts, name, dict[int, Alert])
            elif name.startswith(_OPEN):
                opened.append(decode(parts, name, Incident))
            elif name.startswith(_DIAGNOSES):
                found[name.removeprefix(_DIAGNOSES)] = decode(parts, name, tuple[int, str, bytes])
        for incident in sorted(opened, key=lambda each: each.events[0]):
            incidents.keep(incident)
        incidents.events, incidents.unsaved = dict(sorted(events.items())), {}
        incidents.count = (
            decode(parts, _COUNT, int) if _COUNT in parts else max(events, default=-1) + 1
        )
        incidents.diagnoses = (
            dict(sorted(found.items(), key=lambda item: item[1][0])) if diagnose else {}
        )
        self._diagnoses = {group: kept[0] for group, kept in found.items()}
