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

// The driver overlaps loads and multiplies only within a turn of a loop. On an H200, turns of 1, 4
// and 8 steps gave 192, 225 and 256 TFLOP/s. 16 steps add 4% and compile for twice as long.
const uint STEPS = 8;
// A general epilogue reads this many rows at a time from shared memory. With 128 columns that is
// 8 KiB, which leaves the driver room for both tiles.
const uint SPILLED_ROWS = 16;
shared SUM spill[SPILLED_ROWS * COLUMNS];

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

// The driver may call these more than once for an element. So they never read C, which may be the
// result itself.
SUM write_narrow(const in uint row, const in uint column, const in SUM sum) {
  uint first = index(result, corner.x, corner.y);
  result_elements[first + row * result.row + column] = ELEMENT(narrow(alpha * sum));
  return sum;
}

SUM spill_rows(const in uint row, const in uint column, const in SUM sum, const in uint top) {
  if (row - top < SPILLED_ROWS) spill[(row - top) * COLUMNS + column] = sum;
  return sum;
}

void main() {
  locate();
  SUMS sums = SUMS(0);
  // Only a K of 0 leaves ALIGNED unset. Checked loads go element by element, at half the speed.
  if (ALIGNED) {
    uint done = 0, whole = whole_tile() ? k : 0;
    [[dont_unroll]] for (uint turn = 0; turn < whole / (STEPS * DEPTH); turn++)
      [[unroll]] for (uint i = 0; i < STEPS; i++) STEP(UNCHECKED);
    [[dont_unroll]] while (done + DEPTH <= whole) STEP(UNCHECKED);
    [[dont_unroll]] while (done < k) STEP(CHECKED);
  }
  if (whole_tile() && !narrow_result && plain_result(4)) {
    uint first = round_down(index(result, 0, 0), 4), pitch = round_down(result.row, 4);
    SUMS scaled = sums * alpha;
    coopMatStoreTensorNV(scaled, result_sums, first,
                         WINDOW(UNCHECKED, uvec2(m, n), pitch, corner, uvec2(ROWS, COLUMNS)));
    return;
  }
  if (whole_tile() && narrow_result && plain_result(1)) {
    coopMatPerElementNV(sums, sums, write_narrow);
    return;
  }
  [[dont_unroll]] for (uint top = 0; top < min(ROWS, m - corner.x); top += SPILLED_ROWS) {
    coopMatPerElementNV(sums, sums, spill_rows, top);
    barrier();
    uint count = min(SPILLED_ROWS, ROWS - top) * COLUMNS;
    [[dont_unroll]] for (uint i = gl_LocalInvocationID.x; i < count; i += THREADS)
      finish(top + i / COLUMNS, i % COLUMNS, spill[i]);
    barrier();
  }
}
