image:
  # Where you have pushed the image of deploy/Containerfile.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullSecrets: []

# At least one of these, or a destination in `config`. Without any, there are only metrics.
otlp: ""
pyroscope: ""

# More of the agent's TOML. The chart adds [kubernetes].
config: ""
# Plugins to install and run on every node, each as in [[plugin]]: {name: psi, reference: "oci://registry.example/team/psi:1"}
plugins: []
# Whose plugins may run, by name: {key: the public key in PEM, ceiling: TOML as in a manifest's [capabilities]}
signers: {}
# A Secret, whose keys become files in /etc/hiprofiler/secret.
secret: ""
# Such as OTEL_EXPORTER_OTLP_HEADERS.
env: []

metricsPort: 9464
# On each node, for the spool and the installed plugins.
stateFolder: /var/lib/hiprofiler-agent

capabilities:
  # Sampling, and rings beyond the limit of locked memory.
  - PERFMON
  - IPC_LOCK
  # Python's frames, and stacks beyond the kernel's copy.
  - BPF
  # Other users' mappings and binaries, also those that were deleted.
  - SYS_PTRACE
  - DAC_READ_SEARCH
  - CHECKPOINT_RESTORE
  # The names of the kernel's functions.
  - SYSLOG
  # Making the plugins' workers and the network process `nobody`, and ending them.
  - SETUID
  - SETGID
  - KILL
# SYS_ADMIN, for time off the CPU, heaps, tracepoints, and Debian's kernel.perf_event_paranoid=3.
extraCapabilities: []

resources:
  requests: {cpu: 20m, memory: 160Mi}
  # Each CPU has 1.3 MiB of rings, and large debug information is read whole.
  limits: {cpu: "1", memory: 1Gi}

nodeSelector: {kubernetes.io/os: linux}
tolerations: [{operator: Exists}]
priorityClassName: ""
