"""Linear models trained by lock-free SGD, and the partition of samples among its workers.

Start at `fit`. It plans the memory (`budget`), takes stochastic steps (`hogwild`, `signs` or
`plain`), chooses a penalty (`validation`) and goes on to the optimum by whole passes (`finish`,
`newton`). "Work" is time in nanoseconds by the fixed model of `binding.training.row_work`.
"""
