R"cuda(
// A recurrent layer's operands. `C` has the constants: kGates, kHidden, kIsRelu, and `row(gate)`, the place
// of each gate's rows. The gates are i, f, g and o for an LSTM, and r, z and n for a GRU.
template <class C, class T>
struct Sequences {
  const T* input;  // [steps, batch, gates * hidden]
  T* result;       // [steps + states, batch, hidden]
  const i64* lengths;
  S steps, batch;

  void read(f32 (&x)[C::kGates], S time, S sequence, int unit) const {
    EACH(g, C::kGates)
      x[g] = up(input[((time * batch + sequence) * C::kGates + C::row(g)) * C::kHidden + unit]);
  }
  void write(S row, S sequence, int unit, f32 value) const {
    result[(row * batch + sequence) * C::kHidden + unit] = down<T>(value);
  }
  i64 length(S sequence) const { return lengths ? lengths[sequence] : steps; }
};

// One step of one unit, from the projected input and the state's product with the weight.
template <class C>
void advance(const f32 (&x)[C::kGates], const f32 (&recalled)[C::kGates], f32& hidden, f32& memory) {
  const auto sum = [&](int gate) { return x[gate] + recalled[gate]; };
  const auto open = [&](int gate) { return half_sigmoid(sum(gate)); };
  if constexpr (C::kGates == 4) {
    memory = open(1) * memory + open(0) * tanhf(sum(2));
    hidden = open(3) * tanhf(memory);
  } else if constexpr (C::kGates == 3) {
    hidden = (1 - open(1)) * tanhf(x[2] + open(0) * recalled[2]) + open(1) * hidden;
  } else {
    hidden = C::kIsRelu ? op_maximum(sum(0), 0.f) : tanhf(sum(0));
  }
}

#if __CUDA_ARCH__ >= 900
inline void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }
inline void await_cluster() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }
inline void store_in_block(int block, f32* place, f32 value) {
  asm volatile(
      "{ .reg .u32 remote; mapa.shared::cluster.u32 remote, %0, %1; st.shared::cluster.f32 [remote], %2; }" ::
          "r"((ui32)__cvta_generic_to_shared(place)),
      "r"(block), "f"(value)
      : "memory");
}

// All the steps of kTogether sequences, with the weight in the registers of one cluster. A block has 32
// units, one for each lane, and each warp sums over 16 features of the state. Then a warp finishes each
// sequence, and sends its new state to the shared memory of every block.
template <class C, int kTogether, bool kReverse, class T>
void run_in_cluster(const Sequences<C, T> p, const T* weight, const T* bias, const T* initial) {
  constexpr int G = C::kGates, H = C::kHidden, kBlocks = (H + 31) / 32, kWarps = (H + 15) / 16;
  __shared__ alignas(16) f32 states[2][kTogether][kBlocks * 32];
  __shared__ f32 partial[kTogether][G][kWarps][32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, own = blockIdx.x % kBlocks * 32 + lane,
            unit = min(own, H - 1);
  const S first = blockIdx.x / kBlocks * kTogether, sequence = first + warp;
  const bool finishes = warp < kTogether && sequence < p.batch && own < H;

  f32 w[G][16], x[G], offsets[G], hidden = 0, memory = 0;
  EACH(g, G) {
    EACH(k, 16) w[g][k] = warp * 16 + k < H ? up(weight[(C::row(g) * H + unit) * H + warp * 16 + k]) : 0;
    offsets[g] = up(bias[C::row(g) * H + unit]);
  }
  for (int i = threadIdx.x; i < kTogether * kBlocks * 32; i += kWarps * 32) {
    const int s = i / (kBlocks * 32), k = i % (kBlocks * 32);
    states[0][s][k] = k < H && first + s < p.batch ? up(initial[(first + s) * H + k]) : 0;
    states[1][s][k] = 0;
  }
  const auto time_of = [&](S step) { return kReverse ? p.steps - 1 - step : step; };
  const i64 length = finishes ? p.length(sequence) : 0;
  if (finishes) {
    hidden = up(initial[sequence * H + unit]);
    if (G == 4) memory = up(initial[(p.batch + sequence) * H + unit]);
    p.read(x, time_of(0), sequence, unit);
  }
  arrive_in_cluster();
  for (S step = 0; step < p.steps; ++step) {
    await_cluster();
    EACH(s, kTogether) {
      f32 state[16], sums[G] = {};
      load(state, &states[step % 2][s][warp * 16]);
      EACH(k, 16)
        EACH(g, G) sums[g] += w[g][k] * state[k];
      EACH(g, G) partial[s][g][warp][lane] = sums[g];
    }
    __syncthreads();
    const bool is_active = time_of(step) < length;
    if (finishes) {
      f32 recalled[G];
      EACH(g, G) {
        recalled[g] = offsets[g];
        EACH(other, kWarps) recalled[g] += partial[warp][g][other][lane];
      }
      if (is_active) advance<C>(x, recalled, hidden, memory);
      EACH(block, kBlocks) store_in_block(block, &states[1 - step % 2][warp][unit], hidden);
    }
    __syncwarp();
    arrive_in_cluster();
    if (finishes) {
      p.write(time_of(step), sequence, unit, is_active ? hidden : 0);
      if (step + 1 < p.steps) p.read(x, time_of(step + 1), sequence, unit);
    }
    __syncwarp();
  }
  await_cluster();
  if (!finishes) return;
  p.write(p.steps, sequence, unit, hidden);
  if (G == 4) p.write(p.steps + 1, sequence, unit, memory);
}
#endif
)cuda"
