#!/bin/bash
# One mount per node, shared by the node's tasks and removed when the last of them ends.
# The command finds the dataset in $DATA. With a task per GPU:
#
#   sbatch configs/slurm.sbatch s3://bucket/imagenet python train.py
#
# With torchrun, which takes one task per node and starts the ranks itself:
#
#   sbatch --ntasks-per-node=1 --cpus-per-task=96 configs/slurm.sbatch s3://bucket/imagenet \
#       torchrun --nproc-per-node=8 train.py

#SBATCH --job-name=train
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
# The mount shares the tasks' CPUs with the DataLoader workers. Slurm's default is one per task.
#SBATCH --cpus-per-task=12
# All of the node's memory. The mount's own, and the page cache, count against the job.
#SBATCH --mem=0

set -euo pipefail

source=$1
shift

# This must be a disk of the node itself. The cache stays there for the next job.
scratch=${LOCAL_SCRATCH:-/tmp}/$USER
export DATA=$scratch/data-$SLURM_JOB_ID

# Where the ranks meet. torchrun takes its flags from PET_*.
export MASTER_ADDR=$SLURMD_NODENAME MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export PET_NNODES=$SLURM_JOB_NUM_NODES PET_RDZV_BACKEND=c10d PET_RDZV_ENDPOINT=$MASTER_ADDR:$MASTER_PORT

on_each_node() { srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 "$@"; }

# If the job outlasts SIGTERM, Slurm's SIGKILL leaves a dead mount. By then only a task's epilog can still run.
epilog=$DATA.epilog
on_each_node sh -c 'mkdir -p "$DATA" && cat >"$0" && chmod +x "$0"' "$epilog" <<'END'
#!/bin/sh
stat --file-system "$DATA" >/dev/null 2>&1 || { fusermount3 -uzq "$DATA" && rmdir "$DATA"; }
END
trap 'on_each_node rm -df "$DATA" "$epilog" 2>/dev/null || true' EXIT

# The mount is made inside the step, because Slurm ends a step's processes with it.
# Some versions of srun don't inherit --cpus-per-task.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --task-epilog="$epilog" \
    s3mountfs run "$source" "$DATA" --cache-dir "$scratch/s3mountfs" --metadata-ttl indefinite -- "$@"
