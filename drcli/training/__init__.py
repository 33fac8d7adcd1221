"""Linear models trained by lock-free SGD, and the partition of samples among its workers."""
