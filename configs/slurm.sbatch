#!/bin/bash
# One mount per node, shared by the node's tasks and removed when the last of them ends.
#
#   sbatch configs/slurm.sbatch s3://bucket/imagenet python train.py
#
# The command finds the dataset in $DATA.

#SBATCH --job-name=train
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8

set -euo pipefail

source=$1
shift

# This must be a disk of the node itself. The cache stays there for the next job.
scratch=${LOCAL_SCRATCH:-/tmp}/$USER
export DATA=$scratch/data-$SLURM_JOB_ID

on_each_node() { srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 "$@"; }

clean_up() {
    on_each_node s3mountfs unmount --lazy "$DATA" 2>/dev/null || true  # left only if Slurm had to use SIGKILL
    on_each_node rmdir "$DATA"
}

on_each_node mkdir -p "$DATA"
trap clean_up EXIT

# The mount is made inside the step, because Slurm ends a step's processes with it.
srun s3mountfs run "$source" "$DATA" --cache-dir "$scratch/s3mountfs" --metadata-ttl indefinite -- "$@"
