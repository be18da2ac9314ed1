// What all kernels share: out = alpha * A @ B + beta * C, one ROWS x COLUMNS tile a workgroup.
// A kernel calls `locate`, makes the sums of that tile, and hands them to `finish`.

#extension GL_EXT_control_flow_attributes : require
#include "elements.glsl"

// In the order of `Tiling.constants`.
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint THREADS = 64;
layout(constant_id = 1) const uint ROWS = 32;
layout(constant_id = 2) const uint COLUMNS = 32;
layout(constant_id = 3) const uint DEPTH = 16;
layout(constant_id = 4) const uint PART_ROWS = 16;  // of one thread, or of one subgroup
layout(constant_id = 5) const uint PART_COLUMNS = 16;
// The direction in which packs run, and whether each is contiguous, aligned, and whole or filled up.
layout(constant_id = 9) const bool A_ALONG_K = true;
layout(constant_id = 10) const bool B_ALONG_K = false;
layout(constant_id = 11) const bool ALIGNED = false;
// K is 0, and the place of A is taken by the sums that earlier dispatches have made.
layout(constant_id = 12) const bool CARRIED = false;

struct Strides { uint offset, batch, row, column; };
layout(push_constant) uniform Problem {
  Strides a, b, c, result;
  uint m, n, k;
  bool narrow_result;
  SUM alpha, beta;
};

layout(binding = 0) readonly buffer A { ELEMENT a_elements[]; };
layout(binding = 0) readonly buffer APacks { PACK a_packs[]; };
layout(binding = 0) readonly buffer Carried { SUM carried_sums[]; };
layout(binding = 1) readonly buffer B { ELEMENT b_elements[]; };
layout(binding = 1) readonly buffer BPacks { PACK b_packs[]; };
layout(binding = 2) readonly buffer C { SUM c_sums[]; };
layout(binding = 3) writeonly buffer Result { SUM result_sums[]; };
#if defined(F16) || defined(BF16)
layout(binding = 2) readonly buffer NarrowC { ELEMENT c_elements[]; };
layout(binding = 3) writeonly buffer NarrowResult { ELEMENT result_elements[]; };
layout(binding = 3) writeonly buffer ResultPacks { PACK result_packs[]; };
#endif

// The row and the column at which this workgroup's tile begins.
uvec2 corner;

// Tiles are taken column by column within bands of rows, so that those which run together share
// their parts of B in the cache. On an H200 bands of 8 gain up to 6%, and bands of 16 no more.
const uint BAND = 8;
void locate() {
  uint top = gl_WorkGroupID.y / BAND * BAND, height = min(gl_NumWorkGroups.y - top, BAND);
  uint number = gl_WorkGroupID.y % BAND * gl_NumWorkGroups.x + gl_WorkGroupID.x;
  corner = uvec2((top + number % height) * ROWS, number / height * COLUMNS);
}

bool along_k(bool is_a) { return is_a ? A_ALONG_K : B_ALONG_K; }

uint index(Strides of, uint row, uint column) {
  return of.offset + gl_WorkGroupID.z * of.batch + row * of.row + column * of.column;
}

// Whether the result is alpha times the sums, in rows that begin at multiples of `width` elements.
bool plain_result(uint width) {
  return !CARRIED && beta == 0 && result.column == 1 && result.row >= n
      && (result.offset | result.batch | result.row) % width == 0;
}

bool whole_tile() { return corner.x + ROWS <= m && corner.y + COLUMNS <= n; }

// The epilogue of one element of the tile. With beta = 0, C is not read.
void finish(uint row, uint column, SUM sum) {
  row += corner.x;
  column += corner.y;
  if (row >= m || column >= n) return;
  uint from = index(c, row, column), to = index(result, row, column);
  if (CARRIED) sum = carried_sums[index(a, row, column)];
  sum *= alpha;
#if defined(F16) || defined(BF16)
  if (narrow_result) {
    if (beta != 0) sum += beta * widen(uint(c_elements[from]));
    result_elements[to] = ELEMENT(narrow(sum));
    return;
  }
#endif
  if (beta != 0) sum += beta * c_sums[from];
  result_sums[to] = sum;
}
