#!/bin/bash
# Round one file on one node. Usage: sbatch one_node.sbatch INPUT OUTPUT
#SBATCH --job-name=drcli
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --mem=8G
#SBATCH --time=1:00:00
set -euo pipefail
input=${1:?give an input} output=${2:?give an output}

# drcli stays under --mem by itself, and keeps to its CPUs where Slurm binds the job to them.

drcli round "$input" -o "$output" --report "$output.json" --threads "$SLURM_CPUS_PER_TASK"
drcli check "$input" "$output" --threads "$SLURM_CPUS_PER_TASK"
