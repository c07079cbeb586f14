R"cuda(
// Tiles of halves in shared memory, and their products on tensor cores.
//
// A tile is made of panels whose rows hold 64 halves. A panel starts at a multiple of 1024 bytes, and the
// 16-byte pieces of each row are permuted to spread them over the banks. Hopper reads that layout by itself.
extern __shared__ __align__(1024) char tile_memory[];
inline ui32 first_tile() { return (ui32)__cvta_generic_to_shared(tile_memory); }
inline ui32 swizzled(ui32 address) { return address ^ (address >> 3 & 0x70); }
template <class T>
T* shared_pointer(ui32 address) {
  return (T*)(tile_memory + (address - first_tile()));
}

// Copies to shared memory in the background, or fills it with zeros. What is `kReused` stays in the L1 cache.
template <int kBytes, bool kReused = false>
void copy_async(ui32 to, const void* from, bool exists) {
  const int size = exists ? kBytes : 0;
  if constexpr (kReused || kBytes < 16)
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes), "r"(size)
                 : "memory");
  else
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(size) : "memory");
}
inline void end_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits until the whole block sees all but the last groups of copies, and if asked its tensor cores too.
template <int kPending, bool kForTensorCores = true>
void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (kForTensorCores) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
  __syncthreads();
}

// A warp reads [16, 16] halves. A thread has the address of row lane % 16, and of its half lane / 16.
inline void read_fragment(ui32 (&a)[4], ui32 address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(address)
               : "memory");
}
// One warp's product of [16, 16] and [16, 8], from registers.
template <class T>
void multiply_fragments(f32 (&sums)[4], const ui32 (&a)[4], ui32 b0, ui32 b1) {
#define MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (kBrain<T>)
    MMA("bf16");
  else
    MMA("f16");
}

// `multiply` adds a product of [64, 16] and [16, N] to the sums of four warps, of which each has 16 rows. A
// thread holds rows lane / 4 and 8 further on, and of every 8 columns the pair from lane % 4 * 2. The first
// operand is in registers or in a panel. The second is in panels with a row for each column, or, if
// `kAcross`, in panels `kPanelBytes` apart with a row for each term. An address is that of the first element,
// before swizzling. The products run in the background, from `begin_products` to `await_products`.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class T, int N, bool kAcross>
struct Wgmma;
inline ui64 descriptor(ui32 address, ui32 panel_bytes) {
  return ui64(1u << 30 | 1024 >> 4) << 32 | (panel_bytes >> 4 << 16 | (address & 0x3ffff) >> 4);
}
template <int kCount>
void pin(f32 (&sums)[kCount][4]) {
  EACH(n, kCount)
    EACH(e, 4) asm volatile("" : "+f"(sums[n][e])::"memory");
}
template <int kCount>
void begin_products(f32 (&sums)[kCount][4]) {
  pin(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}
inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kCount>
void await_products(f32 (&sums)[kCount][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin(sums);
}
template <class T, bool kAcross, int kPanelBytes, int kCount>
void multiply(f32 (&sums)[kCount][4], ui32 a, ui32 b) {
  Wgmma<T, kCount * 8, kAcross>::run(sums, descriptor(a, 16), descriptor(b, kAcross ? kPanelBytes : 16));
}
template <class T, bool kAcross, int kPanelBytes, int kCount>
void multiply(f32 (&sums)[kCount][4], const ui32 (&a)[4], ui32 b) {
  Wgmma<T, kCount * 8, kAcross>::run(sums, a, descriptor(b, kAcross ? kPanelBytes : 16));
}
#else
template <int kCount>
void begin_products(f32 (&)[kCount][4]) {}
inline void end_products() {}
template <int kCount>
void await_products(f32 (&)[kCount][4]) {}
template <class T, bool kAcross, int kPanelBytes, int kCount>
void multiply(f32 (&sums)[kCount][4], const ui32 (&a)[4], ui32 b) {
  const ui32 lane = threadIdx.x % 32;
  EACH(n, kCount) {
    ui32 b0, b1;
    if constexpr (kAcross)
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
                   : "=r"(b0), "=r"(b1)
                   : "r"(swizzled(b + n / 8 * kPanelBytes + lane % 16 * 128 + n % 8 * 16))
                   : "memory");
    else
      asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0,%1}, [%2];"
                   : "=r"(b0), "=r"(b1)
                   : "r"(swizzled(b + lane % 8 * 128 + lane / 8 % 2 * 16) + n * 1024)
                   : "memory");
    multiply_fragments<T>(sums[n], a, b0, b1);
  }
}
template <class T, bool kAcross, int kPanelBytes, int kCount>
void multiply(f32 (&sums)[kCount][4], ui32 a, ui32 b) {
  const ui32 lane = threadIdx.x % 32, row = threadIdx.x / 32 % 4 * 16 + lane % 16;
  ui32 held[4];
  read_fragment(held, swizzled(a + row * 128 + lane / 16 * 16));
  multiply<T, kAcross, kPanelBytes>(sums, held, b);
}
#endif
)cuda"
