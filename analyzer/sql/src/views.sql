-- SmartPerf's tables that name counters.

CREATE VIEW cpu_measure_filter AS
SELECT id, name, cpu FROM track WHERE table_name = 'measure' AND cpu IS NOT NULL;

CREATE VIEW process_measure_filter AS
SELECT id, name, ipid FROM track WHERE table_name = 'process_measure';

CREATE VIEW sys_event_filter AS
SELECT id, CASE WHEN name GLOB 'sys.virtual.*' THEN 'sys_virtual_memory_filter' ELSE 'sys_memory_filter' END AS type, name
FROM track WHERE table_name = 'sys_mem_measure';

CREATE VIEW frame_maps AS
SELECT row_number() OVER (ORDER BY dst, id) - 1 AS id, id AS src_row, dst AS dst_row FROM frame_slice WHERE dst IS NOT NULL;

-- Friendlier views. Each has the names of its thread and process, so most questions need no join.

CREATE VIEW threads AS
SELECT t.itid, t.tid, t.name AS thread, t.ipid, t.pid, p.name AS process
FROM thread t LEFT JOIN process p ON p.id = t.ipid;

CREATE VIEW slices AS
SELECT c.id, c.ts, c.dur, c.plain_name AS name, ifnull(c.cat, c.custom_category) AS category, c.custom_args AS args,
       c.depth, c.parent_id, c.cookie IS NOT NULL AS is_async, t.itid, t.tid, t.thread, t.ipid, t.pid, t.process
FROM callstack c JOIN threads t ON t.itid = c.callid;

CREATE VIEW traced_range AS
SELECT max(r.start_ts, s.start_ts) AS start_ts, min(r.end_ts, s.end_ts) AS end_ts
FROM trace_range r, source_span s WHERE s.source = 'ftrace';

CREATE VIEW running AS
SELECT s.ts, ifnull(s.dur, (SELECT end_ts FROM traced_range) - s.ts) AS dur, s.cpu, s.end_state, s.priority,
       t.itid, t.tid, t.thread, t.ipid, t.pid, t.process
FROM sched_slice s JOIN threads t ON t.itid = s.itid
WHERE s.itid != 0;

CREATE VIEW states AS
SELECT s.ts, ifnull(s.dur, (SELECT end_ts FROM traced_range) - s.ts) AS dur, s.state, s.cpu,
       t.itid, t.tid, t.thread, t.ipid, t.pid, t.process
FROM thread_state s JOIN threads t ON t.itid = s.itid;

CREATE VIEW wakeups AS
SELECT s.ts,
       -- A wait is cut back to where a gap begins, or to nothing if it began inside one.
       CASE WHEN EXISTS (SELECT 1 FROM cpu_gap g WHERE g.ts = s.ts + s.dur) THEN NULL
            WHEN s.dur = 0 AND EXISTS (SELECT 1 FROM cpu_gap g WHERE g.ts <= s.ts AND g.ts + g.dur >= s.ts) THEN NULL
            ELSE s.dur END AS delay,
       t.itid, t.tid, t.thread, t.ipid, t.pid, t.process,
       s.woken_by_irq AS by_irq, s.waker_itid, w.tid AS waker_tid, w.name AS waker
FROM thread_state s JOIN threads t ON t.itid = s.itid LEFT JOIN thread w ON w.id = s.waker_itid
WHERE s.woken_by_irq IS NOT NULL;

CREATE VIEW counters AS
SELECT m.ts, m.dur, k.plain_name AS name, m.value,
       k.unit, k.source, k.id AS track_id, k.cpu, k.itid, k.ipid, p.pid, p.name AS process
FROM (
    SELECT ts, dur, +value AS value, filter_id FROM measure
    UNION ALL SELECT ts, dur, +value, filter_id FROM process_measure
    UNION ALL SELECT ts, dur, +value, filter_id FROM sys_mem_measure
    UNION ALL SELECT ts, dur, +value, filter_id FROM track_measure
) m
JOIN track k ON k.id = m.filter_id LEFT JOIN process p ON p.id = k.ipid;

CREATE VIEW track_slices AS
SELECT s.ts, s.dur, s.name, k.name AS track, k.source, s.track_id, s.depth, k.itid, k.ipid, p.pid, p.name AS process,
       s.args, t.tid, t.name AS thread
FROM track_slice s JOIN track k ON k.id = s.track_id LEFT JOIN process p ON p.id = k.ipid LEFT JOIN thread t ON t.id = k.itid;

CREATE VIEW gaps AS
SELECT ts, dur, plugin, cpu, cause FROM cpu_gap
UNION ALL SELECT ts, dur, plugin, cpu, 'the kernel''s buffer overflowed' FROM perf_gap
UNION ALL SELECT ts, dur, plugin, NULL, cause FROM record_gap;
