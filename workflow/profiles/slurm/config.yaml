# Needs the `slurm` extra. The package, traces, results and history must be visible on every node.
# Each rule asks for threads, memory and time by the size of its traces.
executor: slurm
jobs: 64
# Each retry asks for twice the memory.
retries: 2
# Seconds to wait for a job's files to show on a shared file system.
latency-wait: 60
# Works with or without Slurm's accounting, if MinJobAge is 120 or more. Otherwise use sacct.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10

# default-resources:
#   slurm_partition: cpu
#   slurm_account: my_account
# set-resources:
#   record_run: {mem_mb: 16000, runtime: 60}
