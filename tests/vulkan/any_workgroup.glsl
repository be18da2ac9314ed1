// Workgroup matrices and tensor layouts, for a driver that has neither, as GL_NV_cooperative_matrix2
// defines them. Each thread holds whole matrices. It stands in for the types in coopmat2.comp.

struct LEFT { SUM at[128]; };
struct RIGHT { SUM at[128]; };
struct SUMS { SUM at[128]; };
struct Tensor { bool checked; uvec2 size, stride, offset, span; };

#define UNCHECKED false
#define CHECKED true
#define createTensorLayoutNV(rank, mode) Tensor(mode, uvec2(0), uvec2(0), uvec2(0), uvec2(0))

Tensor setTensorLayoutDimensionNV(Tensor t, uint rows, uint columns) {
  return Tensor(t.checked, uvec2(rows, columns), uvec2(columns, 1), uvec2(0), uvec2(rows, columns));
}

Tensor setTensorLayoutStrideNV(Tensor t, uint row, uint column) {
  return Tensor(t.checked, t.size, uvec2(row, column), t.offset, t.span);
}

Tensor sliceTensorLayoutNV(Tensor t, uint row, uint rows, uint column, uint columns) {
  return Tensor(t.checked, t.size, t.stride, t.offset + uvec2(row, column), uvec2(rows, columns));
}

// What the extension leaves undefined is NaN: rows that overlap, and an unchecked load from outside.
#define UNDEFINED uintBitsToFloat(0x7FC00000)
bool overlaps(Tensor t) { return t.stride.x < t.size.y; }

#define LOAD_TENSOR(matrix, packs, first, tensor, transposed) {                               \
  Tensor t = tensor;                                                                          \
  uint columns = transposed ? t.span.x : t.span.y;                                            \
  [[dont_unroll]] for (uint e = 0; e < t.span.x * t.span.y; e++) {                            \
    uvec2 to = uvec2(e / columns, e % columns);                                               \
    to = t.offset + (transposed ? to.yx : to);                                                \
    uint number = to.x * t.stride.x + to.y;                                                   \
    matrix.at[e] = t.checked ? 0 : UNDEFINED;                                                 \
    if (all(lessThan(to, t.size)))                                                            \
      matrix.at[e] = overlaps(t) ? UNDEFINED : GET(packs[first + number / PACKED], number % PACKED); \
  }                                                                                           \
}

#define EACH(e) [[dont_unroll]] for (uint e = gl_LocalInvocationID.x; e < ROWS * COLUMNS; e += THREADS)
#define STORE_TENSOR(matrix, elements, first, tensor) {                                       \
  Tensor t = tensor;                                                                          \
  EACH(e) {                                                                                   \
    uvec2 to = t.offset + uvec2(e / COLUMNS, e % COLUMNS);                                    \
    if (!t.checked || all(lessThan(to, t.size)))                                              \
      elements[first + to.x * t.stride.x + to.y] = overlaps(t) ? UNDEFINED : matrix.at[e];    \
  }                                                                                           \
}

SUMS zeros() {
  SUMS c;
  [[dont_unroll]] for (uint e = 0; e < ROWS * COLUMNS; e++) c.at[e] = 0;
  return c;
}

SUMS times(SUMS c, SUM factor) {
  EACH(e) c.at[e] *= factor;
  return c;
}

SUMS multiply_add(LEFT a, RIGHT b, SUMS c) {
  EACH(e) [[dont_unroll]] for (uint i = 0; i < DEPTH; i++)
    c.at[e] += a.at[e / COLUMNS * DEPTH + i] * b.at[i * COLUMNS + e % COLUMNS];
  return c;
}
