"""Prints each stack sample of a Perfetto trace as its functions, outermost first, decoded by Perfetto's own protos."""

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
        if packet.HasField("perf_sample"):
            print(stacks[packet.perf_sample.callstack_iid])


if __name__ == "__main__":
    main(sys.argv[1])
