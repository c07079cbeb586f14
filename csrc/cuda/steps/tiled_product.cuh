R"cuda(
// A place in an image, or a move within it: the offset in memory, and the coordinates.
struct Pixel {
  S offset, at[3];
};

// A block multiplies kRows rows by kColumns columns, 64 terms at a time, while later tiles are on their way.
// Each four warps take 64 rows. Threads fetch kPiece halves at once, and kSteps * 16 terms of a tile are in
// use.
template <class T, int kRows, int kColumns, int kStages, int kSteps, int kPiece, bool kAcross>
struct Tiling {
  static constexpr int kThreads = 2 * kRows, kPerRow = 64 / kPiece, kLines = kThreads / kPerRow;
  static constexpr int kPasses = kRows / kLines, kPanelBytes = 64 * 128;
  static constexpr int kStageBytes =
      kRows * 128 + (kAcross ? (kColumns + 63) / 64 * kPanelBytes : kColumns * 128);
  typedef f32 Sums[kColumns / 8][4];

  // A thread fetches the same terms of several rows.
  static int term() { return threadIdx.x % kPerRow * kPiece; }
  static int row(int pass) { return threadIdx.x / kPerRow + pass * kLines; }

  // `find(pass, offset)` says where the piece is, and whether it exists.
  template <int kCount, bool kReused, class Find>
  static void fetch_rows(ui32 tile, const T* data, Find find) {
    if (kSteps < 4 && term() >= kSteps * 16) return;
    const ui32 to = tile + swizzled(row(0) * 128 + term() * 2);
    EACH(pass, (kCount + kLines - 1) / kLines) {
      if (kCount % kLines != 0 && row(pass) >= kCount) continue;
      S offset;
      const bool exists = find(pass, offset);
      copy_async<kPiece * 2, kReused>(to + pass * kLines * 128, data + (exists ? offset : 0), exists);
    }
  }

  // For a weight with a row for each term. `terms` and `columns` count what is left of it from `data` on.
  static void fetch_across(ui32 tile, const T* data, S stride, S terms, S columns) {
    constexpr int kPerTerm = kColumns / 8, kCount = kSteps * 16 * kPerTerm;
    EACH(pass, (kCount + kThreads - 1) / kThreads) {
      const ui32 piece = pass * kThreads + threadIdx.x;
      if (kCount % kThreads != 0 && piece >= kCount) continue;
      const S k = piece / kPerTerm, n = piece % kPerTerm * 8;
      const bool exists = k < terms && n < columns;
      copy_async<16>(tile + swizzled(n / 64 * kPanelBytes + k * 128 + n % 64 * 2),
                     data + (exists ? k * stride + n : 0), exists);
    }
  }

  // `fetch(tile, x, weight)` is called for each tile in turn, with the two places in shared memory to fill.
  template <class Fetch>
  static void sum(Sums& sums, int first, int end, Fetch fetch) {
    int next = first, filling = 0, reading = 0;
    const auto fetch_next = [&] {
      const ui32 stage = first_tile() + filling * kStageBytes;
      if (next < end) fetch(next, stage, stage + kRows * 128);
      end_copies();
      ++next;
      filling = filling + 1 == kStages ? 0 : filling + 1;
    };
    _Pragma("unroll 1")
    for (int stage = 1; stage < kStages; ++stage) fetch_next();
    _Pragma("unroll 1")
    for (int tile = first; tile < end; ++tile) {
      await_copies<kStages - 2>();
      const ui32 stage = first_tile() + reading * kStageBytes;
      const ui32 a = stage + threadIdx.x / 128 * kPanelBytes, b = stage + kRows * 128;
      reading = reading + 1 == kStages ? 0 : reading + 1;
      begin_products(sums);
      EACH(k, kSteps) multiply<T, kAcross, kPanelBytes>(sums, a + k * 32, b + k * (kAcross ? 16 * 128 : 32));
      end_products();
      fetch_next();
      await_products(sums);
    }
  }

  // Calls `visit(row, column, first, second)` for each pair of neighbours among the thread's sums.
  template <class Visit>
  static void each_pair(Sums& sums, Visit visit) {
    const int top = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, left = threadIdx.x % 4 * 2;
    EACH(n, kColumns / 8)
      EACH(half, 2) visit(top + half * 8, left + n * 8, sums[n][2 * half], sums[n][2 * half + 1]);
  }

  // Passes the sums through shared memory, so that each thread finishes whole vectors. `place_of(row,
  // column)` and `finish(places, values)` are as `Followers::write` describes.
  template <int kBatch, int kWidth, class Place, class Finish>
  static void drain(Sums& sums, Place place_of, Finish finish) {
    constexpr int kPitch = kColumns | 8, kPerLine = kColumns / kWidth, kCount = 16 * kPerLine;
    T* const staged = (T*)tile_memory;
    __syncthreads();
    each_pair(sums, [&](int row, int column, f32 first, f32 second) {
      *(ui32*)(staged + row * kPitch + column) = pack_pair<T>(first, second);
    });
    __syncwarp();
    _Pragma("unroll 1")
    for (int start = 0; start < kCount; start += 32 * kBatch) {
      S places[kBatch];
      f32 values[kBatch][kWidth];
      EACH(u, kBatch) {
        const ui32 wanted = start + u * 32 + threadIdx.x % 32;
        const bool exists = kCount % (32 * kBatch) == 0 || wanted < kCount;
        const ui32 vector = exists ? wanted : 0, row = threadIdx.x / 32 * 16 + vector / kPerLine,
                   column = vector % kPerLine * kWidth;
        places[u] = exists ? place_of(row, column) : -1;
        load(values[u], staged + row * kPitch + column);
      }
      finish(places, values);
    }
  }
};
)cuda"
