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

// An initialiser from an expression in `lane`. Compilers make slow code of a loop over the lanes.
#define AT(number, expression)                                                                     \
  ({                                                                                               \
    enum { lane = number };                                                                        \
    expression;                                                                                    \
  })
#if DR_VECTOR_BYTES == 16
#define BY_LANE(x) {AT(0, x), AT(1, x)}
#elif DR_VECTOR_BYTES == 32
#define BY_LANE(x) {AT(0, x), AT(1, x), AT(2, x), AT(3, x)}
#else
#define BY_LANE(x) {AT(0, x), AT(1, x), AT(2, x), AT(3, x), AT(4, x), AT(5, x), AT(6, x), AT(7, x)}
#endif

// The lanes where something holds. Masks combine with &, | and ~.
#if DR_X86_BITS == 512
typedef __mmask8 mask;
#define COMPARE(a, operator, b, predicate) _mm512_cmp_pd_mask(a, b, predicate)
#else
typedef bits mask;
#define COMPARE(a, operator, b, predicate) ((mask)(a operator b))
#endif

ALWAYS_INLINE mask less(vec a, vec b) {
  return COMPARE(a, <, b, _CMP_LT_OQ);
}

ALWAYS_INLINE mask at_most(vec a, vec b) {
  return COMPARE(a, <=, b, _CMP_LE_OQ);
}

ALWAYS_INLINE mask equal(vec a, vec b) {
  return COMPARE(a, ==, b, _CMP_EQ_OQ);
}

ALWAYS_INLINE mask share_a_bit(bits a, bits b) {
#if DR_X86_BITS == 512
  return _mm512_test_epi64_mask((__m512i)a, (__m512i)b);
#else
  return (mask)((a & b) != 0);
#endif
}

// The top bit of each lane.
ALWAYS_INLINE unsigned signs_of(bits value) {
#if DR_X86_BITS == 512
  return _mm512_movepi64_mask((__m512i)value);
#elif defined(X86)
  return (unsigned)X86(movemask_pd)((vec)value);
#else
  unsigned lanes = 0;
  for (int lane = 0; lane < WIDTH; lane++)
    lanes |= (unsigned)(value[lane] >> 63) << lane;
  return lanes;
#endif
}

// One bit for each lane.
ALWAYS_INLINE unsigned lanes_of(mask where) {
#if DR_X86_BITS == 512
  return where;
#else
  return signs_of(where);
#endif
}

// From the lowest bits.
ALWAYS_INLINE mask mask_of(unsigned lanes) {
#if DR_X86_BITS == 512
  return (mask)lanes;
#else
#define ONE(n) {-(n & 1), -(n >> 1 & 1), -(n >> 2 & 1), -(n >> 3)}
#define FOUR(n) ONE(n), ONE((n + 1)), ONE((n + 2)), ONE((n + 3))
  static const _Alignas(32) int64_t OF_FOUR_LANES[16][4] = {FOUR(0), FOUR(4), FOUR(8), FOUR(12)};
#undef FOUR
#undef ONE
  mask where;
  for (int lane = 0; lane < WIDTH; lane += 4)
    memcpy((char *)&where + 8 * lane, OF_FOUR_LANES[lanes >> lane & 15], WIDTH < 4 ? 16 : 32);
  return where;
#endif
}

ALWAYS_INLINE vec load(const void *from) {
  vec loaded;
  memcpy(&loaded, from, sizeof loaded);
  return loaded;
}

// From a run of `count`, with zeros past its end.
ALWAYS_INLINE vec load_entries(const double *run, int i, int count) {
  if (__builtin_expect(i + WIDTH <= count, 1))
    return load(run + i);
#if DR_X86_BITS == 512
  return _mm512_maskz_loadu_pd((mask)(i < count ? (1u << (count - i)) - 1 : 0), run + i);
#else
  return (vec)BY_LANE(i + lane < count ? run[i + lane] : 0);
#endif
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

ALWAYS_INLINE bits widen(const uint16_t *from) {
#if DR_X86_BITS == 512
  return (bits)_mm512_cvtepu16_epi64(_mm_loadu_si128((const __m128i *)from));
#elif DR_X86_BITS == 256
  return (bits)_mm256_cvtepu16_epi64(_mm_loadl_epi64((const __m128i *)from));
#else
  return (bits)BY_LANE(from[lane]);
#endif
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
  double transposed[2][WIDTH];
  for (int lane = 0; lane < WIDTH; lane++)
    for (int side = 0; side < 2; side++)
      memcpy(&transposed[side][lane], pairs[lane] + side * sizeof(double), sizeof(double));
  *firsts = load(transposed[0]);
  *seconds = load(transposed[1]);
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

ALWAYS_INLINE vec keep(mask where, vec value) {
#if DR_X86_BITS == 512
  return _mm512_maskz_mov_pd(where, value);
#else
  return (vec)(where & (bits)value);
#endif
}

ALWAYS_INLINE vec choose(mask where, vec yes, vec no) {
#if DR_X86_BITS == 512
  return _mm512_mask_blend_pd(where, no, yes);
#elif DR_X86_BITS == 256
  return _mm256_blendv_pd(no, yes, (vec)where);
#else
  return (vec)((where & (bits)yes) | (~where & (bits)no));
#endif
}

// Unlike a comparison with 0, this holds for -0 too.
ALWAYS_INLINE mask is_signed(vec value) {
#if DR_X86_BITS == 512
  return _mm512_movepi64_mask((__m512i)value);
#else
  return 0 - ((bits)value >> 63);
#endif
}

// `other` must have no sign, and be no less than `value`.
ALWAYS_INLINE vec unless_signed(vec value, vec other) {
#if DR_X86_BITS == 512
  return (vec)_mm512_min_epu64((__m512i)value, (__m512i)other);
#elif DR_X86_BITS == 256
  return _mm256_blendv_pd(value, other, value);
#else
  return choose(is_signed(value), other, value);
#endif
}

ALWAYS_INLINE vec one_where(mask where) {
  return keep(where, splat(1));
}

// Each lane gets the value of the one whose number differs in this bit.
ALWAYS_INLINE vec swap_lanes(vec value, int bit) {
  bits partners = ((bits)BY_LANE(lane) ^ (uint64_t)bit) % WIDTH;
#ifdef __clang__
  return __builtin_shufflevector(value, partners);
#else
  return __builtin_shuffle(value, partners);
#endif
}

ALWAYS_INLINE vec magnitude(vec value) {
  return (vec)((bits)value & (UINT64_MAX >> 1));
}

ALWAYS_INLINE vec smaller(vec a, vec b) {
#ifdef X86
  return X86(min_pd)(a, b);
#else
  return choose(less(a, b), a, b);
#endif
}

ALWAYS_INLINE vec larger(vec a, vec b) {
#ifdef X86
  return X86(max_pd)(a, b);
#else
  return choose(less(b, a), a, b);
#endif
}

ALWAYS_INLINE vec floor_of(vec value) {
#if DR_X86_BITS > 128
  return X86(floor_pd)(value);
#else
  // Adding 2^52 drops the fraction; larger numbers have none.
  vec shift = (vec)((bits)splat(0x1p52) | ((bits)value & ~(UINT64_MAX >> 1)));
  shift = keep(less(magnitude(value), splat(0x1p52)), shift);
  vec whole = (value + shift) - shift;
  return whole - one_where(less(value, whole));
#endif
}

ALWAYS_INLINE double sum_of(vec value) {
#pragma GCC unroll 3
  for (int bit = WIDTH / 2; bit; bit /= 2)
    value += swap_lanes(value, bit);
  return value[0];
}

ALWAYS_INLINE uint64_t sum_of_bits(bits value) {
#pragma GCC unroll 3
  for (int bit = WIDTH / 2; bit; bit /= 2)
    value += (bits)swap_lanes((vec)value, bit);
  return value[0];
}

// A loop takes this many vectors at a time.
enum { GROUPS = DR_LANES / WIDTH };
// Unrolled loops. The second gives its body `i`, the vector's first entry, and `group`.
#define EACH_GROUP(group, count)                                                                   \
  _Pragma("GCC unroll 8") for (int group = 0; group < (count); group++)
#define EACH_VECTOR(i, count)                                                                      \
  for (int start = 0; start < (count); start += DR_LANES)                                          \
  _Pragma("GCC unroll 8") for (int group = 0, i = start; group < GROUPS; group++, i += WIDTH)

// A bit for each entry of a run.
ALWAYS_INLINE mask load_mask(const uint8_t *plane, int i) {
  return mask_of((unsigned)plane[(unsigned)i / 8] >> (unsigned)i % 8);
}

// The vectors of a run must come in order.
ALWAYS_INLINE void store_mask(uint8_t *plane, int i, mask where) {
  unsigned shift = WIDTH == 8 ? 0 : (unsigned)i % 8;
  uint8_t *byte = plane + (unsigned)i / 8;
  *byte = (uint8_t)((shift ? *byte : 0) | lanes_of(where) << shift);
}
