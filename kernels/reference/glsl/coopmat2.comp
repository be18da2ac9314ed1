#version 450
// GEMM on matrices that a whole workgroup shares. The driver loads them, and chooses how they pass
// through shared memory. Both operands lie in aligned packs, which are whole or filled up.

#pragma use_vulkan_memory_model
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#if defined(F16)
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define FACTOR float16_t
#else
#extension GL_EXT_bfloat16 : require
#define FACTOR bfloat16_t
#endif
#include "gemm.glsl"

#define LEFT coopmat<FACTOR, gl_ScopeWorkgroup, ROWS, DEPTH, gl_MatrixUseA>
#define RIGHT coopmat<FACTOR, gl_ScopeWorkgroup, DEPTH, COLUMNS, gl_MatrixUseB>
#define SUMS coopmat<SUM, gl_ScopeWorkgroup, ROWS, COLUMNS, gl_MatrixUseAccumulator>
#define UNCHECKED gl_CooperativeMatrixClampModeUndefinedNV
#define CHECKED gl_CooperativeMatrixClampModeConstantNV

#ifndef UNROLL
#define UNROLL 8
#endif
#ifndef GEN
#define GEN 1
#endif
#ifndef SPILLED_ROWS
#define SPILLED_ROWS 16
#endif

// The driver moves several elements at once only where it can see that they are aligned.
uint round_down(uint count, uint width) { return count & ~(width - 1); }

// The `span` elements from `at` on, in `size` rows and columns whose rows are `pitch` apart.
#define WINDOW(mode, size, pitch, at, span)                                                   \
  sliceTensorLayoutNV(                                                                        \
    setTensorLayoutStrideNV(                                                                  \
      setTensorLayoutDimensionNV(createTensorLayoutNV(2, mode), size.x, size.y), pitch, 1),   \
    at.x, span.x, at.y, span.y)

// An operand that lies by columns is a window on its transpose. Outside it come zeros, if CHECKED.
#define LOAD(mode, matrix, packs, of, by_rows, size, at, span) {                              \
  uint first = index(of, 0, 0) / PACKED;                                                      \
  if (by_rows) {                                                                              \
    uint pitch = round_down(of.row, PACKED);                                                  \
    coopMatLoadTensorNV(matrix, packs, first, WINDOW(mode, size, pitch, at, span));           \
  } else {                                                                                    \
    uint pitch = round_down(of.column, PACKED);                                               \
    coopMatLoadTensorNV(matrix, packs, first, WINDOW(mode, size.yx, pitch, at.yx, span.yx),   \
                        createTensorViewNV(2, false, 1, 0));                                  \
  }                                                                                           \
}

// Adds the product of the tiles that begin at `done` along K, and moves on.
#define STEP(mode) {                                                                          \
  LEFT left;                                                                                  \
  RIGHT right;                                                                                \
  uvec2 at = uvec2(round_down(corner.x, PACKED), round_down(done, PACKED));                   \
  LOAD(mode, left, a_packs, a, A_ALONG_K, uvec2(m, k), at, uvec2(ROWS, DEPTH));               \
  at = uvec2(at.y, round_down(corner.y, PACKED));                                             \
  LOAD(mode, right, b_packs, b, !B_ALONG_K, uvec2(k, n), at, uvec2(DEPTH, COLUMNS));          \
  sums = coopMatMulAdd(left, right, sums);                                                    \
  done += DEPTH;                                                                              \
}

SUM combined(const in uint row, const in uint column, const in SUM sum) {
  return combine(min(corner.x + row, m - 1), min(corner.y + column, n - 1), sum);
}

SUM written(const in uint row, const in uint column, const in SUM value) {
  if (corner.x + row < m && corner.y + column < n) write(corner.x + row, corner.y + column, value);
  return value;
}

SUM narrowed(const in uint row, const in uint column, const in SUM value) {
  result_elements[index(result, corner.x, corner.y) + row * result.row + column] = ELEMENT(narrow(alpha * value));
  return value;
}


#if GEN > 0
shared SUM spill[SPILLED_ROWS * COLUMNS];
SUM spilled(const in uint row, const in uint column, const in SUM sum, const in uint top) {
  if (row - top < SPILLED_ROWS) spill[(row - top) * COLUMNS + column] = sum;
  return sum;
}
#endif

void main() {
  locate();
  SUMS sums = SUMS(0);
  uint done = 0;
  if (whole_tile()) {
    uint turns = k / (UNROLL * DEPTH);
    [[dont_unroll]] for (uint turn = 0; turn < turns; turn++)
      [[unroll]] for (uint i = 0; i < UNROLL; i++) STEP(UNCHECKED);
  }
  [[dont_unroll]] while (done < k) STEP(CHECKED);
  if (whole_tile() && !narrow_result && plain_result(4)) {
    uint first = round_down(index(result, 0, 0), 4), pitch = round_down(result.row, 4);
    SUMS scaled = sums * alpha;
    coopMatStoreTensorNV(scaled, result_sums, first,
                         WINDOW(UNCHECKED, uvec2(m, n), pitch, corner, uvec2(ROWS, COLUMNS)));
    return;
  }
#if GEN >= 0
  if (whole_tile() && narrow_result && plain_result(1)) {
    coopMatPerElementNV(sums, sums, narrowed);
    return;
  }
#endif
#if GEN == 0
  coopMatPerElementNV(sums, sums, combined);
  barrier();
  coopMatPerElementNV(sums, sums, written);
#elif GEN > 0
  [[dont_unroll]] for (uint top = 0; top < min(ROWS, m - corner.x); top += SPILLED_ROWS) {
#if GEN == 1
    coopMatPerElementNV(sums, sums, spilled, top);
#else
    coopMatStoreTensorNV(sums, spill, 0, WINDOW(CHECKED, uvec2(SPILLED_ROWS, COLUMNS), COLUMNS, uvec2(-top, 0), uvec2(ROWS, COLUMNS)));
#endif
    barrier();
    uint count = min(SPILLED_ROWS, ROWS - top) * COLUMNS;
    [[dont_unroll]] for (uint i = gl_LocalInvocationID.x; i < count; i += THREADS)
      finish(top + i / COLUMNS, i % COLUMNS, spill[i]);
    barrier();
  }
#endif
}
