# snakemake --profile profiles/slurm all, or SNAKEMAKE_PROFILE=profiles/slurm dvc repro
# Sized for the paper preset on GPUs from the A100 on. The GPUs and nodes of a job follow from
# `compute` in params.yaml. Add your slurm_account and slurm_partition under default-resources.
executor: slurm
config: [cluster=true]  # makes the rules request GPUs; repeat it if you pass a --config of your own
jobs: 64
latency-wait: 60
retries: 3  # a job that was preempted or ran out of time goes on from its checkpoint
slurm-init-seconds-before-status-checks: 10

default-resources: {cpus_per_task: 1, mem_mb: 4000, runtime: 60}  # runtime is in minutes

# Each stage declares its own CPUs, memory and time: `snakemake -n --profile profiles/slurm` shows
# them. To change one:
# set-resources:
#   pretrain: {cpus_per_task: 16, runtime: 240}
