#!/usr/bin/env bash
#SBATCH --job-name=simnet-driver
#SBATCH --cpus-per-task=1
#SBATCH --mem=2G
#SBATCH --time=08:00:00
#SBATCH --requeue
#
# The driver as a Slurm job. With simnet on the PATH:
#
#   sbatch deploy/slurm.sbatch run --config deploy/slurm.toml TABLE --out DIR
#
# The driver submits its workers as further jobs. If it is requeued, it resumes DIR.
set -euo pipefail

# The workers' jobs must not inherit this job's allocation.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK

exec simnet "$@"
