#!/bin/bash
# Round one file on several nodes, which must all see the input and the output's folder.
# Usage: sbatch several_nodes.sbatch INPUT OUTPUT
#SBATCH --job-name=drcli-mpi
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=16G
#SBATCH --time=1:00:00
set -euo pipefail
input=${1:?give an input} output=${2:?give an output}

# Load your cluster's MPI module here. `srun --mpi=list` names the types that SLURM_MPI_TYPE takes.
# Without --kill-on-bad-exit, the other ranks would wait for a killed one until the time limit.
launch=(srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")
shared=(--mpi --threads "$SLURM_CPUS_PER_TASK")

"${launch[@]}" drcli round "$input" -o "$output" --report "$output.json" "${shared[@]}"
"${launch[@]}" drcli check "$input" "$output" "${shared[@]}"
