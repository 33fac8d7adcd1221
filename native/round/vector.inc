// Vectors of doubles at the target's own width, and the few operations that C has no operator for.

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum { WIDTH = DR_VECTOR_BYTES / 8 };

typedef double vec __attribute__((vector_size(DR_VECTOR_BYTES)));
typedef uint64_t bits __attribute__((vector_size(DR_VECTOR_BYTES)));

#if DR_X86_BITS == 512
#define X86(name) _mm512_##name
#elif DR_X86_BITS == 256
#define X86(name) _mm256_##name
#elif DR_X86_BITS == 128
#define X86(name) _mm_##name
#endif

// A comparison's result as a mask: all ones in the lanes where it holds.
#define WHERE(comparison) ((bits)(comparison))

ALWAYS_INLINE vec load(const void *from) {
  vec loaded;
  memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

ALWAYS_INLINE void store(void *to, vec value) {
  memcpy(to, &value, sizeof value);
}

ALWAYS_INLINE bits load_bits(const void *from) {
  return (bits)load(from);
}

ALWAYS_INLINE void store_bits(void *to, bits value) {
  store(to, (vec)value);
}

ALWAYS_INLINE vec gather(const double *from, const uint16_t *places) {
  vec gathered = {0};
#pragma GCC unroll 8
  for (int lane = 0; lane < WIDTH; lane++)
    gathered[lane] = from[places[lane]];
  return gathered;
}

ALWAYS_INLINE vec splat(double value) {
  return value - (vec){0};
}

ALWAYS_INLINE vec keep(bits mask, vec value) {
  return (vec)(mask & (bits)value);
}

ALWAYS_INLINE vec choose(bits mask, vec yes, vec no) {
#if DR_X86_BITS == 256
  return _mm256_blendv_pd(no, yes, (vec)mask);
#else
  return (vec)((mask & (bits)yes) | (~mask & (bits)no));
#endif
}

ALWAYS_INLINE vec magnitude(vec value) {
  return (vec)((bits)value & (UINT64_MAX >> 1));
}

ALWAYS_INLINE vec smaller(vec a, vec b) {
#ifdef X86
  return X86(min_pd)(a, b);
#else
  return choose(WHERE(a < b), a, b);
#endif
}

ALWAYS_INLINE vec larger(vec a, vec b) {
#ifdef X86
  return X86(max_pd)(a, b);
#else
  return choose(WHERE(a > b), a, b);
#endif
}

ALWAYS_INLINE vec floor_of(vec value) {
#if DR_X86_BITS > 128
  return X86(floor_pd)(value);
#else
  // Adding 2^52 drops the fraction; larger numbers have none.
  vec shift = (vec)((bits)splat(0x1p52) | ((bits)value & ~(UINT64_MAX >> 1)));
  shift = keep(WHERE(magnitude(value) < 0x1p52), shift);
  vec whole = (value + shift) - shift;
  return whole - keep(WHERE(whole > value), splat(1));
#endif
}

// One bit for each lane of a mask.
ALWAYS_INLINE unsigned lanes_of(bits mask) {
#if DR_X86_BITS == 512
  return _mm512_movepi64_mask((__m512i)mask);
#elif defined(X86)
  return (unsigned)X86(movemask_pd)((vec)mask);
#else
  unsigned lanes = 0;
  for (int lane = 0; lane < WIDTH; lane++)
    lanes |= (unsigned)(mask[lane] & 1) << lane;
  return lanes;
#endif
}

ALWAYS_INLINE double sum_of(vec value) {
  double sum = value[0];
  for (int lane = 1; lane < WIDTH; lane++)
    sum += value[lane];
  return sum;
}

ALWAYS_INLINE uint64_t sum_of_bits(bits value) {
  uint64_t sum = value[0];
  for (int lane = 1; lane < WIDTH; lane++)
    sum += value[lane];
  return sum;
}
