"""Prints what a Perfetto trace holds but for its stacks, decoded by Perfetto's own protos."""

import sys
from collections import defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos


def show(*values: object) -> None:
    padded = [*values, *[None] * (6 - len(values))]
    print("|".join("null" if value is None else str(value) for value in padded))


def owner(tracks: dict[int, protos.TrackDescriptor], uuid: int) -> str:
    track = tracks[uuid]
    if track.HasField("thread"):
        return f"thread {track.thread.tid}"
    if track.HasField("process"):
        return f"process {track.process.pid}"
    return owner(tracks, track.parent_uuid) if track.parent_uuid else str(track.name)


def main(path: str) -> None:
    trace = protos.Trace.FromString(Path(path).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "the file has fields that Perfetto does not know"

    machine = trace.packet[0].system_info.utsname.machine
    tracks: dict[int, protos.TrackDescriptor] = {}
    stacks: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for packet in trace.packet:
        for event in packet.ftrace_events.event:
            assert len(event.ListFields()) == 3, "Perfetto makes a row of each field besides the time and the thread"
            if event.HasField("sched_switch"):
                show("switch", event.timestamp, packet.ftrace_events.cpu, event.sched_switch.next_pid)
            elif event.HasField("sys_enter"):
                show("enter", machine, event.pid, event.sys_enter.id, list(event.sys_enter.args))
            elif event.HasField("sys_exit"):
                show("exit", machine, event.pid, event.sys_exit.id, event.sys_exit.ret)
        if packet.ftrace_events.lost_events:
            show("overflow", packet.ftrace_events.cpu)
        for line in packet.android_log.events:
            show("log", packet.timestamp, line.prio, line.tag, line.message)
        for thread in packet.process_tree.threads:
            show("thread", thread.tid, thread.tgid, thread.name or None)
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = packet.track_descriptor
        event, uuid = packet.track_event, packet.track_event.track_uuid
        if event.type == protos.TrackEvent.TYPE_SLICE_BEGIN:
            stacks[uuid].append((packet.timestamp, event.name))
        elif event.type == protos.TrackEvent.TYPE_SLICE_END:
            began, name = stacks[uuid].pop()
            show("slice", began, packet.timestamp - began, name, owner(tracks, uuid), len(stacks[uuid]))
        elif event.type == protos.TrackEvent.TYPE_INSTANT:
            show("instant", event.name, owner(tracks, uuid))
        elif event.type == protos.TrackEvent.TYPE_COUNTER:
            assert tracks[uuid].HasField("counter")
            value = float(event.counter_value or event.double_counter_value)
            show("counter", packet.timestamp, tracks[uuid].name, value, owner(tracks, uuid))
    for uuid, stack in stacks.items():
        for depth, (began, name) in enumerate(stack):
            show("slice", began, None, name, owner(tracks, uuid), depth)


if __name__ == "__main__":
    main(sys.argv[1])
