// A strided view of a buffer: the storage behind arrays, matrices and tensor data.
#pragma once

#include <vector>

#include "rules.h"

namespace standin {

// Outermost axis first.
using Extents = std::vector<int64_t>;

Extents extents_of(MPSShape* shape);
Extents innermost_first(const NSUInteger* values, NSUInteger count);
MPSShape* shape_of(const Extents& extents);
std::string describe(const Extents& extents);
int64_t element_size(MPSDataType type);

struct View {
  id<MTLBuffer> buffer;
  int64_t offset = 0;
  Extents shape;
  Extents strides;  // in bytes
  MPSDataType type = MPSDataTypeInvalid;
  // An array of 4-bit codes is held as its bytes, and has their type here. Only a graph can read it.
  MPSDataType nibbles = MPSDataTypeInvalid;

  // Innermost rows `row_bytes` apart, or packed when that is 0; outer axes are dense stacks of rows.
  static View rows(id<MTLBuffer> buffer, int64_t offset, Extents shape, MPSDataType type,
                   int64_t row_bytes = 0);
  // In fresh, poisoned memory. `buffer` is nil when the allocation fails.
  static View allocate(Extents shape, MPSDataType type, bool packed);
  static View bytes(id<MTLBuffer> buffer, NSUInteger offset, NSUInteger size);

  char* data() const;
  int64_t count() const;
  int64_t packed_size() const { return count() * element_size(type); }
  // From the first byte to the end of the last element.
  int64_t span() const;
  bool dense() const;
  bool repeats_elements() const;
  bool overlaps(const View& other) const;
  // The limits on any array, and that this one lies inside its buffer.
  void check() const;

  // Host strides are in bytes; none means packed.
  void read(void* to, const Extents& host_strides = {}) const;
  void write(const void* from, const Extents& host_strides = {}) const;
  void copy_to(const View& destination) const;
  View snapshot() const;
};

// The pitch that MPS picks when it is not told to pack.
int64_t default_row_bytes(const Extents& shape, MPSDataType type);

}  // namespace standin

@interface MPSNDArray (Standin)
- (instancetype)initWithView:(const standin::View&)view
             wrapsUserBuffer:(bool)wraps
                      parent:(MPSNDArray*)parent;
- (const standin::View&)view;
@end

@interface MPSGraphTensorData (Standin)
- (instancetype)initWithView:(const standin::View&)view;
- (const standin::View&)view;
// Whether a slice, transpose or strided view lies between this data and its memory.
- (bool)isStridedView;
@end

// What the tensor data initialisers read from the other containers.
@protocol StandinViewable
- (const standin::View&)view;
@end
