#!/bin/bash
# Make many draws, a share in each task of an array. Together they are the draws of one long run.
# Usage: sbatch array.sbatch INPUT FOLDER SEED [DRAWS_FOR_EACH_TASK]
#SBATCH --job-name=drcli-draws
#SBATCH --array=0-9
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=2G
#SBATCH --time=0:30:00
set -euo pipefail
input=${1:?give an input} folder=${2:?give a folder} seed=${3:?give a seed} draws=${4:-100}

mkdir -p "$folder"
# A task that is requeued makes the same draws again, so --force loses nothing.
drcli round "$input" -o "$folder/draws-$SLURM_ARRAY_TASK_ID.npy" --force \
  --seed "$seed" --draws "$draws" --first-draw $((SLURM_ARRAY_TASK_ID * draws)) \
  --threads "$SLURM_CPUS_PER_TASK"
