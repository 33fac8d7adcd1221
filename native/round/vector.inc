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

// Each lane has its own two doubles, side by side in memory. x86 moves those in one piece.
#ifdef X86
ALWAYS_INLINE vec load_alternate_pairs(char *const *pairs) {
#if DR_X86_BITS == 128
  return _mm_loadu_pd((double *)pairs[0]);
#elif DR_X86_BITS == 256
  return _mm256_loadu2_m128d((double *)pairs[2], (double *)pairs[0]);
#else
  __m512d lower =
      _mm512_castpd256_pd512(_mm256_loadu2_m128d((double *)pairs[2], (double *)pairs[0]));
  return _mm512_insertf64x4(lower, _mm256_loadu2_m128d((double *)pairs[6], (double *)pairs[4]), 1);
#endif
}

ALWAYS_INLINE void store_alternate_pairs(char *const *pairs, vec values) {
#if DR_X86_BITS == 128
  _mm_storeu_pd((double *)pairs[0], values);
#elif DR_X86_BITS == 256
  _mm256_storeu2_m128d((double *)pairs[2], (double *)pairs[0], values);
#else
  _mm256_storeu2_m128d((double *)pairs[2], (double *)pairs[0], _mm512_castpd512_pd256(values));
  _mm256_storeu2_m128d((double *)pairs[6], (double *)pairs[4], _mm512_extractf64x4_pd(values, 1));
#endif
}
#endif

ALWAYS_INLINE void load_pairs(char *const *pairs, vec *firsts, vec *seconds) {
#ifdef X86
  vec even = load_alternate_pairs(pairs), odd = load_alternate_pairs(pairs + 1);
  *firsts = X86(unpacklo_pd)(even, odd);
  *seconds = X86(unpackhi_pd)(even, odd);
#else
  double turned[2][WIDTH];
  for (int lane = 0; lane < WIDTH; lane++)
    for (int side = 0; side < 2; side++)
      memcpy(&turned[side][lane], pairs[lane] + side * sizeof(double), sizeof(double));
  *firsts = load(turned[0]);
  *seconds = load(turned[1]);
#endif
}

ALWAYS_INLINE void store_pairs(char *const *pairs, vec firsts, vec seconds) {
#ifdef X86
  store_alternate_pairs(pairs, X86(unpacklo_pd)(firsts, seconds));
  store_alternate_pairs(pairs + 1, X86(unpackhi_pd)(firsts, seconds));
#else
  for (int lane = 0; lane < WIDTH; lane++)
    memcpy(pairs[lane], (double[]){firsts[lane], seconds[lane]}, 2 * sizeof(double));
#endif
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

// Unlike a comparison with 0, this holds for -0 too.
ALWAYS_INLINE bits is_signed(vec value) {
  typedef int64_t wholes __attribute__((vector_size(DR_VECTOR_BYTES)));
  return (bits)((wholes)value >> 63);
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
