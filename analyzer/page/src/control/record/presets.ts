/** The server writes their configs, as it does for the flags of `hiprofiler record`. */
export const PRESETS = [
  { id: "scheduling", title: "Scheduling", help: "Who ran on each CPU, and who woke whom", plugins: ["ftrace-plugin"] },
  { id: "samples", title: "CPU samples", help: "Call stacks, for flame graphs", plugins: ["hiperf-plugin"] },
  {
    id: "frames",
    title: "Frames",
    help: "All that explains a late frame",
    plugins: ["ftrace-plugin", "hiperf-plugin"],
  },
  { id: "markers", title: "Markers", help: "The slices and counters that apps mark", plugins: ["ftrace-plugin"] },
  { id: "memory", title: "Memory", help: "Of the system and of processes", plugins: ["memory-plugin"] },
  { id: "heap", title: "Heap", help: "Every allocation, with its stack", plugins: ["nativehook"] },
  {
    id: "load",
    title: "System load",
    help: "CPU, disk and network use",
    plugins: ["cpu-plugin", "diskio-plugin", "network-plugin"],
  },
  { id: "log", title: "Kernel log", help: "What the kernel prints meanwhile", plugins: ["hilog-plugin"] },
];
