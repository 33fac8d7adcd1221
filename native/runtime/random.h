// Counter-based random numbers: SplitMix64 (Steele, Lea and Flood, 2014).
// A stream's key comes from the seed and from what is being computed, never from a thread number.
#ifndef DR_RUNTIME_RANDOM_H
#define DR_RUNTIME_RANDOM_H

#include <stdint.h>

#define DR_GOLDEN_GAMMA 0x9e3779b97f4a7c15u

static inline uint64_t dr_mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9u;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebu;
  return bits ^ (bits >> 31);
}

// The key of the index-th child stream of a key (or of a seed).
static inline uint64_t dr_subkey(uint64_t key, uint64_t index) {
  return dr_mix(dr_mix(key ^ 0x6a09e667f3bcc909u) + (index + 1) * DR_GOLDEN_GAMMA);
}

// The next 64 bits of the stream whose state began as its key.
static inline uint64_t dr_random(uint64_t *state) {
  *state += DR_GOLDEN_GAMMA;
  return dr_mix(*state);
}

// A number in [0, bound), each within 2^-64 of equally likely.
static inline uint64_t dr_random_below(uint64_t *state, uint64_t bound) {
  return (uint64_t)(((__uint128_t)dr_random(state) * bound) >> 64);
}

#endif
