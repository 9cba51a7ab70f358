"""A client that knows only upstream's schemas: an offline capture, then an online one.

Usage: PYTHONPATH=protos upstream_client.py PORT. Prints the MemTotal that the online capture streamed.
"""

import sys
from typing import Any

import grpc


def main(port: str) -> None:
    messages, services = grpc.protos_and_services("upstream/services.proto")
    memory = grpc.protos("upstream/memory.proto")
    channel = grpc.insecure_channel(f"127.0.0.1:{port}", options=[("grpc.enable_http_proxy", 0)])
    stub = services.IProfilerServiceStub(channel)

    def start(**session: Any) -> int:
        config = memory.MemoryConfig(report_sysmem_mem_info=True, sys_meminfo_counters=["PMEM_MEM_TOTAL"])
        plugin = {"name": "memory-plugin", "sample_interval": 20, "config_data": config.SerializeToString()}
        created = stub.CreateSession(messages.CreateSessionRequest(session_config=session, plugin_configs=[plugin]))
        stub.KeepSession(messages.KeepSessionRequest(session_id=created.session_id, keep_alive_time=600_000))
        stub.StartSession(messages.StartSessionRequest(session_id=created.session_id))
        return int(created.session_id)

    capabilities = stub.GetCapabilities(messages.GetCapabilitiesRequest()).capabilities
    assert "memory-plugin" in [plugin.name for plugin in capabilities]

    offline = start(result_file="/data/local/tmp/offline.htrace", sample_duration=100)
    # The events end when the session has stopped by itself.
    events = list(stub.SubscribeProfilerEvt(messages.SubscribeProfilerEvtRequest(session_id=offline)))
    assert events[0].plugin_state[0].name == "memory-plugin" and not events[-1].has_more
    stub.DestroySession(messages.DestroySessionRequest(session_id=offline))

    online = start(session_mode="ONLINE")
    samples: list[Any] = []
    for response in stub.FetchData(messages.FetchDataRequest(session_id=online)):
        samples += [memory.MemoryData.FromString(d.data) for d in response.plugin_data if d.name == "memory-plugin"]
        if len(samples) >= 3:
            stub.StopSession(messages.StopSessionRequest(session_id=online))
    assert not response.has_more
    stub.DestroySession(messages.DestroySessionRequest(session_id=online))
    print(samples[-1].meminfo[0].value)


if __name__ == "__main__":
    main(sys.argv[1])
