"""Prints each stack sample of a Perfetto trace as its functions, outermost first, decoded by Perfetto's own protos.

A heap's stack is followed by the bytes and the blocks that were allocated, and by those that were not released.
"""

import sys
from pathlib import Path

from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos


def main(path: str) -> None:
    names: dict[int, str] = {}
    mappings: set[int] = set()
    frames: dict[int, str] = {}
    stacks: dict[int, str] = {}
    for packet in protos.Trace.FromString(Path(path).read_bytes()).packet:
        new = packet.interned_data
        names |= {name.iid: name.str.decode() for name in new.function_names}
        mappings |= {mapping.iid for mapping in new.mappings}
        assert all(frame.mapping_id in mappings for frame in new.frames)
        frames |= {frame.iid: names[frame.function_name_id] for frame in new.frames}
        stacks |= {stack.iid: ";".join(frames[frame] for frame in stack.frame_ids) for stack in new.callstacks}
        if packet.perf_sample.HasField("callstack_iid"):
            print(stacks[packet.perf_sample.callstack_iid])
        for sums in (sums for dump in packet.profile_packet.process_dumps for sums in dump.samples):
            held = sums.self_allocated - sums.self_freed, sums.alloc_count - sums.free_count
            print(stacks[sums.callstack_id], sums.self_allocated, sums.alloc_count, *held)


if __name__ == "__main__":
    main(sys.argv[1])
