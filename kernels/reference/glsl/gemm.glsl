// What both kernels share: out = alpha * A @ B + beta * C, one ROWS x COLUMNS tile a workgroup.
// A kernel supplies `stash` and `multiply`, calls `accumulate`, and hands its sums to `finish`.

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

const uint A_PACKS = ROWS * DEPTH / PACKED, A_LOADS = (A_PACKS + THREADS - 1) / THREADS;
const uint B_PACKS = COLUMNS * DEPTH / PACKED, B_LOADS = (B_PACKS + THREADS - 1) / THREADS;

// Puts a pack in shared memory. `at` is its (line, k) in the tile: a line is a row of A or a
// column of B.
void stash(bool is_a, uvec2 at, PACK pack);
// Adds the product of the stashed tiles to the sums.
void multiply();

bool along_k(bool is_a) { return is_a ? A_ALONG_K : B_ALONG_K; }

uint index(Strides of, uint row, uint column) {
  return of.offset + gl_WorkGroupID.z * of.batch + row * of.row + column * of.column;
}

// Where this thread's pack of a turn lies in the tile. Neighbouring threads take neighbours.
uvec2 place(bool is_a, uint turn) {
  uint number = turn * THREADS + gl_LocalInvocationID.x;
  uint across = (along_k(is_a) ? DEPTH : is_a ? ROWS : COLUMNS) / PACKED;
  uvec2 at = uvec2(number / across, number % across * PACKED);
  // Eight threads write shared memory at once: runs of four packs miss each other's banks if they
  // are four apart.
  if (across == 4 && (is_a ? A_PACKS : B_PACKS) % 32 == 0)
    at.x = (at.x & ~7u) | (at.x & 1) << 2 | (at.x >> 1 & 3);
  return along_k(is_a) ? at : at.yx;
}

bool has_turn(bool is_a, uint turn) {
  uint packs = is_a ? A_PACKS : B_PACKS;
  return packs % THREADS == 0 || turn * THREADS + gl_LocalInvocationID.x < packs;
}

// Nothing outside the operand is read. Past K come zeros. Past the last line comes an earlier one
// again, whose sums are dropped: unlike a test for it, that costs nothing inside the loop.
PACK fetch(bool is_a, uint turn, uint first_k) {
  uvec2 at = place(is_a, turn);
  uint lines = is_a ? m : n, last = lines - 1;
  if (ALIGNED && !along_k(is_a)) last -= last % PACKED;
  uint line = min(at.x + (is_a ? gl_WorkGroupID.y * ROWS : gl_WorkGroupID.x * COLUMNS), last);
  uint first = is_a ? index(a, line, at.y) : index(b, at.y, line), down = is_a ? a.column : b.row;
  PACK pack = PACK(0);
  if (!has_turn(is_a, turn) || first_k + at.y >= k) return pack;
  if (ALIGNED) {
    uint number = first / PACKED + first_k / PACKED * (along_k(is_a) ? 1 : down);
    return is_a ? a_packs[number] : b_packs[number];
  }
  // Every element is loaded, from a place inside, so that no load waits behind a branch.
  uint left = along_k(is_a) ? k - first_k - at.y : lines - line;
  uint step = along_k(is_a) ? down : is_a ? a.row : b.column;
  [[unroll]] for (uint i = 0; i < PACKED; i++) {
    uint number = first + first_k * down + min(i, left - 1) * step;
    LOADED element = is_a ? LOADED(a_elements[number]) : LOADED(b_elements[number]);
    PUT(pack, i, i < left ? element : LOADED(0));
  }
  return pack;
}

// The next tiles travel to registers while the present ones are multiplied.
void accumulate() {
  PACK next_a[A_LOADS], next_b[B_LOADS];
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) next_a[i] = fetch(true, i, 0);
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) next_b[i] = fetch(false, i, 0);
  [[dont_unroll]] for (uint done = 0; done < k; done += DEPTH) {
    [[unroll]] for (uint i = 0; i < A_LOADS; i++)
      if (has_turn(true, i)) stash(true, place(true, i), next_a[i]);
    [[unroll]] for (uint i = 0; i < B_LOADS; i++)
      if (has_turn(false, i)) stash(false, place(false, i), next_b[i]);
    barrier();
    [[unroll]] for (uint i = 0; i < A_LOADS; i++) next_a[i] = fetch(true, i, done + DEPTH);
    [[unroll]] for (uint i = 0; i < B_LOADS; i++) next_b[i] = fetch(false, i, done + DEPTH);
    multiply();
    barrier();
  }
}

// The epilogue of one element of the tile. With beta = 0, C is not read.
void finish(uint row, uint column, SUM sum) {
  row += gl_WorkGroupID.y * ROWS;
  column += gl_WorkGroupID.x * COLUMNS;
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
