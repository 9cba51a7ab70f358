-- SmartPerf's tables of samples and allocations, over the stack model. It has the address after a call, where the
-- model has one inside it.

CREATE VIEW perf_sample AS
SELECT s.id, s.ts, s.stack_id AS callchain_id, s.recorded_ts AS timeStamp, s.tid AS thread_id, s.weight AS event_count,
       s.measure_id AS event_type_id, s.ts AS timestamp_trace, s.cpu AS cpu_id,
       iif(s.measure_id IN (SELECT id FROM perf_event WHERE is_off_cpu), 'Suspend', 'Running') AS thread_state,
       s.dur, s.pid AS process_id, s.thread AS thread_name
FROM stack_sample s;

CREATE VIEW perf_callchain AS
SELECT l.id, l.stack_id AS callchain_id, l.depth, f.process_address + f.is_call AS ip, f.address AS vaddr_in_file,
       f.function_offset AS offset_to_vaddr, f.binary_id AS file_id, f.serial_id AS symbol_id, f.function_id AS name,
       f.source_file_id, f.line AS line_number, f.file_offset + f.is_call AS file_offset, f.is_inlined, f.function,
       f.source_file
FROM stack_link l JOIN stack_frame f ON f.id = l.frame_id
WHERE l.is_sampled;

CREATE VIEW perf_event AS
SELECT id, name, type, config, meaning IN ('waiting', 'leaving') AS is_off_cpu FROM stack_measure;

CREATE VIEW perf_binary AS
SELECT id AS file_id, path, build_id FROM stack_binary WHERE id IN (SELECT file_id FROM perf_files);

-- The events come first, since `event_type_id` is an `id` of this table too.
CREATE VIEW perf_report AS
SELECT id, 'config_name' AS report_type, name AS report_value FROM stack_measure
UNION ALL SELECT id + (SELECT count(*) FROM stack_measure), name, value FROM stack_detail WHERE name != 'launched';

CREATE VIEW native_hook AS
SELECT id, stack_id AS callchain_id, ipid, itid,
       CASE kind WHEN 'allocate' THEN 'AllocEvent' WHEN 'release' THEN 'FreeEvent' WHEN 'map' THEN 'MmapEvent'
           ELSE 'MunmapEvent' END AS event_type,
       tag_id AS sub_type_id, ts AS start_ts, end_ts, lifetime AS dur, address AS addr, size AS heap_size,
       total_size AS all_heap_size, total_size_dur AS current_size_dur, last_lib_id, last_symbol_id,
       allocation_id AS alloc_id
FROM allocation;

CREATE VIEW native_hook_frame AS
SELECT l.id, l.stack_id AS callchain_id, l.call_depth AS depth, f.process_address + f.is_call AS ip,
       f.function_id AS symbol_id, b.path_id AS file_id, f.address + f.is_call AS offset,
       ifnull(f.function_offset + f.is_call, 0) AS symbol_offset, printf('0x%x', f.address + f.is_call) AS vaddr, f.place_id
FROM stack_link l JOIN stack_frame f ON f.id = l.frame_id JOIN stack_binary b ON b.id = f.binary_id
WHERE l.is_allocating AND l.call_depth IS NOT NULL;

CREATE VIEW native_hook_line AS
SELECT place_id, place_depth AS depth, function, ifnull(source_file, '') AS file, ifnull(line, 0) AS line
FROM stack_frame WHERE place_id IN (SELECT place_id FROM native_hook_frame);

-- A sample with its measure, and a stack with its functions.

CREATE VIEW samples AS
SELECT s.ts, s.dur, m.name AS measure, s.weight, m.unit, s.stack_id, s.cpu, s.tid, s.thread, s.pid
FROM stack_sample s JOIN stack_measure m ON m.id = s.measure_id;

CREATE VIEW stacks AS
SELECT l.stack_id, l.depth, f.function, f.source_file, f.line, b.path AS binary, f.kind, f.is_inlined
FROM stack_link l JOIN stack_frame f ON f.id = l.frame_id JOIN stack_binary b ON b.id = f.binary_id;
