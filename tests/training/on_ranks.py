"""Run under mpiexec: train on each case with all ranks, and save what each rank got."""

import pickle
import sys
from pathlib import Path

from drcli.cluster.mpi import MPI, MpiWorld
from drcli.training import budget
from tests.training.hooked import sgd_with_hooks
from tests.training.problems import OnDisk


def main(folder):
    MPI.Init()
    world, found = MpiWorld(MPI.COMM_WORLD), {}
    budget.BLOCK_BYTES = 1 << 12
    for name, (x, y, options) in pickle.loads((folder / "cases").read_bytes()).items():
        place = options.pop("place", None)
        budget.spare_memory = lambda place=place: 0 if place == "disk" else 1 << 30
        source = OnDisk(x) if place else x
        found[name] = sgd_with_hooks(source, y, world=world, seed=1, **{"threads": 1, **options})
    (folder / f"models-{world.rank}").write_bytes(pickle.dumps(found))
    MPI.Finalize()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
