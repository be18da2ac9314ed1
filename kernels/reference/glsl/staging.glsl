// The loop over K of a kernel that brings its tiles into shared memory itself.
// The kernel supplies `stash` and `multiply`, and calls `accumulate`.

const uint A_PACKS = ROWS * DEPTH / PACKED, A_LOADS = (A_PACKS + THREADS - 1) / THREADS;
const uint B_PACKS = COLUMNS * DEPTH / PACKED, B_LOADS = (B_PACKS + THREADS - 1) / THREADS;

// Puts a pack in shared memory. `at` is its (line, k) in the tile: a line is a row of A or a
// column of B.
void stash(bool is_a, uvec2 at, PACK pack);
// Adds the product of the stashed tiles to the sums.
void multiply();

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

// Past the last line comes an earlier one again, whose sums are dropped: unlike a test for it,
// that costs nothing inside the loop.
uint line_of(bool is_a, uint turn) {
  uint last = (is_a ? m : n) - 1;
  if (ALIGNED && !along_k(is_a)) last -= last % PACKED;
  return min(place(is_a, turn).x + (is_a ? corner.x : corner.y), last);
}

// The first element of this thread's pack of a turn, in the tile that begins at `first_k`.
uint first_element(bool is_a, uint turn, uint first_k) {
  uint line = line_of(is_a, turn), depth = first_k + place(is_a, turn).y;
  return is_a ? index(a, line, depth) : index(b, depth, line);
}

// Nothing outside the operand is read. Past K come zeros.
PACK fetch(bool is_a, uint turn, uint first_k) {
  uint first = first_element(is_a, turn, first_k), depth = first_k + place(is_a, turn).y;
  PACK pack = PACK(0);
  if (!has_turn(is_a, turn) || depth >= k) return pack;
  if (ALIGNED) return is_a ? a_packs[first / PACKED] : b_packs[first / PACKED];
  // Every element is loaded, from a place inside, so that no load waits behind a branch.
  uint left = along_k(is_a) ? k - depth : (is_a ? m : n) - line_of(is_a, turn);
  uint step = is_a ? (A_ALONG_K ? a.column : a.row) : (B_ALONG_K ? b.row : b.column);
  [[unroll]] for (uint i = 0; i < PACKED; i++) {
    uint number = first + min(i, left - 1) * step;
    LOADED element = is_a ? LOADED(a_elements[number]) : LOADED(b_elements[number]);
    PUT(pack, i, i < left ? element : LOADED(0));
  }
  return pack;
}

// This thread's packs of the next tiles, and the numbers of its packs of the tiles after those.
PACK next_a[A_LOADS], next_b[B_LOADS];
uint a_numbers[A_LOADS], b_numbers[B_LOADS];

void fetch_tiles(uint first_k) {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) next_a[i] = fetch(true, i, first_k);
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) next_b[i] = fetch(false, i, first_k);
}

// Aligned tiles that lie within K need no test. Unless they `advance`, the same ones come next.
void fetch_whole_tiles(uint first_k, bool advance) {
  if (!ALIGNED) {
    fetch_tiles(first_k);
    return;
  }
  uint a_step = A_ALONG_K ? DEPTH / PACKED : a.column / PACKED * DEPTH;
  uint b_step = B_ALONG_K ? DEPTH / PACKED : b.row / PACKED * DEPTH;
  if (!advance) a_step = b_step = 0;
  [[unroll]] for (uint i = 0; i < A_LOADS; i++) {
    if (has_turn(true, i)) next_a[i] = a_packs[a_numbers[i]];
    a_numbers[i] += a_step;
  }
  [[unroll]] for (uint i = 0; i < B_LOADS; i++) {
    if (has_turn(false, i)) next_b[i] = b_packs[b_numbers[i]];
    b_numbers[i] += b_step;
  }
}

void stash_tiles() {
  [[unroll]] for (uint i = 0; i < A_LOADS; i++)
    if (has_turn(true, i)) stash(true, place(true, i), next_a[i]);
  [[unroll]] for (uint i = 0; i < B_LOADS; i++)
    if (has_turn(false, i)) stash(false, place(false, i), next_b[i]);
}

// The next tiles travel to registers while the present ones are multiplied. The last tiles, which
// alone may reach past K, go first, so that the loop needs no branch around its loads. What its
// final turn loads is dropped, and with no whole tile at all that is the operand's first pack.
void accumulate() {
  if (k == 0) return;
  uint last = (k - 1) / DEPTH * DEPTH;
  [[unroll]] for (uint i = 0; i < A_LOADS; i++)
    a_numbers[i] = (last > 0 ? first_element(true, i, 0) : a.offset) / PACKED;
  [[unroll]] for (uint i = 0; i < B_LOADS; i++)
    b_numbers[i] = (last > 0 ? first_element(false, i, 0) : b.offset) / PACKED;
  fetch_tiles(last);
  stash_tiles();
  barrier();
  [[dont_unroll]] for (uint done = 0; done <= last; done += DEPTH) {
    fetch_whole_tiles(done, done + DEPTH < last);
    multiply();
    barrier();
    stash_tiles();
    barrier();
  }
}
