// Cooperative matrices of any shape, for a driver that has only 8x8x8. Each thread holds whole
// matrices. It stands in for the definitions of LEFT, RIGHT and SUMS in coopmat.comp.

// GLSL cannot assign arrays whose size is a specialisation constant. These hold 4x16x16.
struct LEFT { SUM at[64]; };
struct RIGHT { SUM at[256]; };
struct SUMS { SUM at[64]; };

// What breaks Vulkan's rule on alignment (VUID-RuntimeSpirv-OpCooperativeMatrixLoadKHR-08986) is 0.
#define LOAD(matrix, rows, columns, first, pitch, order)                                      \
  [[dont_unroll]] for (uint e = 0; e < rows * columns; e++) {                                 \
    uvec2 to = uvec2(e / columns, e % columns);                                               \
    if (order == BY_COLUMNS) to = to.yx;                                                      \
    uint bytes = min(16, (order == BY_COLUMNS ? rows : columns) * BITS / 8);                  \
    bool aligned = ((first | pitch) * WORDS * 4) % bytes == 0;                                \
    PACK pack = tiles[first + to.x * pitch + to.y / PACKED];                                  \
    matrix.at[e] = aligned ? GET(pack, to.y % PACKED) : SUM(0);                               \
  }
#define LOAD_LEFT(matrix, tiles, first, pitch, order) { LOAD(matrix, M, K, first, pitch, order) }
#define LOAD_RIGHT(matrix, tiles, first, pitch, order) { LOAD(matrix, K, N, first, pitch, order) }

#ifdef I8
#define WORD uint
#else
#define WORD floatBitsToUint
#endif
#define STORE(matrix, tiles, first, pitch, order) {                                           \
  [[dont_unroll]] for (uint e = gl_SubgroupInvocationID; e < M * N; e += LANES)               \
    tiles[first + e / N * (pitch) + e % N / WORDS][e % WORDS] = WORD(matrix.at[e]);           \
}

#define STORE_RESULT(matrix, result_sums, first, pitch, order) {                              \
  [[dont_unroll]] for (uint e = gl_SubgroupInvocationID; e < M * N; e += LANES)               \
    result_sums[first + e / N * (pitch) + e % N] = (first | pitch) % 4 == 0 ? matrix.at[e] : 0; \
}

SUMS times(SUMS c, SUM factor) {
  [[dont_unroll]] for (uint e = 0; e < M * N; e++) c.at[e] *= factor;
  return c;
}

SUMS zeros() {
  SUMS c;
  [[dont_unroll]] for (uint e = 0; e < M * N; e++) c.at[e] = SUM(0);
  return c;
}

SUMS multiply_add(LEFT a, RIGHT b, SUMS c) {
  [[dont_unroll]] for (uint e = 0; e < M * N * K; e++)
    c.at[e / K] += a.at[e / K / N * K + e % K] * b.at[e % K * N + e / K % N];
  return c;
}
