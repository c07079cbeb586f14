#include "view.h"

#include <algorithm>
#include <climits>
#include <cstring>

#include "device.h"

namespace standin {
namespace {

constexpr size_t kMaxRank = 16;
constexpr int kPoisonByte = 0xA5;

void check_shape(const Extents& shape, MPSDataType type) {
  require(shape.size() <= kMaxRank, "an array has more than 16 dimensions");
  double count = 1;
  for (const int64_t extent : shape) {
    if (extent <= 0) violation("an array over empty storage, or with a negative extent: " + describe(shape));
    count *= static_cast<double>(extent);
  }
  if (count > INT_MAX || count * static_cast<double>(element_size(type)) > UINT_MAX)
    violation("an array is too big: " + describe(shape));
}

Extents row_strides(const Extents& shape, int64_t size, int64_t row_bytes) {
  Extents strides(shape.size());
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = size;
    size = i + 1 == shape.size() && row_bytes != 0 ? row_bytes : size * shape[i];
  }
  return strides;
}

void copy(char* to, const Extents& to_strides, const char* from, const Extents& from_strides,
          const Extents& shape, int64_t size) {
  size_t rank = shape.size();
  while (rank > 0 &&
         (shape[rank - 1] == 1 || (to_strides[rank - 1] == size && from_strides[rank - 1] == size)))
    size *= shape[--rank];
  auto walk = [&](auto& self, size_t axis, char* target, const char* source) -> void {
    if (axis == rank) {
      std::memcpy(target, source, size);
      return;
    }
    for (int64_t i = 0; i < shape[axis]; ++i)
      self(self, axis + 1, target + i * to_strides[axis], source + i * from_strides[axis]);
  };
  walk(walk, 0, to, from);
}

}  // namespace

Extents extents_of(MPSShape* shape) {
  require(shape != nil, "a shape is nil");
  Extents extents;
  for (NSNumber* extent in shape) extents.push_back(extent.longLongValue);
  return extents;
}

Extents innermost_first(const NSUInteger* values, NSUInteger count) {
  require(values != nullptr, "a list of dimensions is null");
  return {std::make_reverse_iterator(values + count), std::make_reverse_iterator(values)};
}

MPSShape* shape_of(const Extents& extents) {
  NSMutableArray<NSNumber*>* shape = [NSMutableArray array];
  for (const int64_t extent : extents) [shape addObject:@(extent)];
  return shape;
}

std::string describe(const Extents& extents) {
  std::string text;
  for (const int64_t extent : extents) text += (text.empty() ? "" : ",") + std::to_string(extent);
  return '[' + text + ']';
}

int64_t element_size(MPSDataType type) {
  const uint32_t bits = type & 0xFFFF;
  require(bits >= 8 && bits <= 64, "an array's data type is invalid, or narrower than a byte (not modelled)");
  require(type != 0x10000040, "MPS has no float64");
  return bits / 8;
}

int64_t default_row_bytes(const Extents& shape, MPSDataType type) {
  const int64_t unit = other_reading("rows_padded_to_64") ? 64 : 16;
  return ((shape.empty() ? 1 : shape.back()) * element_size(type) + unit - 1) / unit * unit;
}

View View::rows(id<MTLBuffer> buffer, int64_t offset, Extents shape, MPSDataType type, int64_t row_bytes) {
  if (type == MPSDataTypeUInt4 || type == MPSDataTypeInt4) {
    require(!shape.empty() && shape.back() % 2 == 0,
            "how a row of 4-bit codes ends inside a byte is unconfirmed");
    shape.back() /= 2;
    View bytes = rows(buffer, offset, std::move(shape), MPSDataTypeUInt8, row_bytes);
    bytes.nibbles = type;
    return bytes;
  }
  check_shape(shape, type);
  const int64_t size = element_size(type);
  const int64_t row = (shape.empty() ? 1 : shape.back()) * size;
  require(row_bytes == 0 || (row_bytes >= row && row_bytes % size == 0),
          "rowBytes is shorter than a row, or not a multiple of the element size");
  Extents strides = row_strides(shape, size, row_bytes);
  View view{buffer, offset, std::move(shape), std::move(strides), type};
  view.check();
  if (row_bytes != 0 && other_reading("last_row_is_padded"))
    require(offset + view.span() - row + row_bytes <= static_cast<int64_t>(buffer.length),
            "the buffer is not large enough for the last row's padding");
  return view;
}

View View::allocate(Extents shape, MPSDataType type, bool packed) {
  check_shape(shape, type);
  const int64_t row_bytes = packed ? 0 : default_row_bytes(shape, type);
  Extents strides = row_strides(shape, element_size(type), row_bytes);
  View view{nil, 0, std::move(shape), std::move(strides), type};
  view.buffer = [[StandinBuffer alloc] initWithLength:view.span() options:MTLResourceStorageModeShared];
  if (view.buffer) std::memset(view.data(), kPoisonByte, view.span());
  return view;
}

View View::bytes(id<MTLBuffer> buffer, NSUInteger offset, NSUInteger size) {
  require(buffer != nil, "a buffer is nil");
  require(size > 0 && offset <= buffer.length && size <= buffer.length - offset,
          "a byte range is empty or outside its buffer");
  return {buffer, static_cast<int64_t>(offset), {static_cast<int64_t>(size)}, {1}, MPSDataTypeUInt8};
}

char* View::data() const { return [static_cast<StandinBuffer*>(buffer) memory] + offset; }

int64_t View::count() const {
  int64_t product = 1;
  for (const int64_t extent : shape) product *= extent;
  return product;
}

int64_t View::span() const {
  int64_t end = element_size(type);
  for (size_t i = 0; i < shape.size(); ++i) end += (shape[i] - 1) * strides[i];
  return end;
}

bool View::dense() const {
  const Extents packed = row_strides(shape, element_size(type), 0);
  for (size_t i = 0; i < shape.size(); ++i)
    if (shape[i] != 1 && strides[i] != packed[i]) return false;
  return true;
}

bool View::repeats_elements() const {
  for (size_t i = 0; i < shape.size(); ++i)
    if (shape[i] != 1 && strides[i] == 0) return true;
  return false;
}

// Views with gaps can interleave without touching, so for them only a common first element counts.
bool View::overlaps(const View& other) const {
  if (span() > packed_size() || other.span() > other.packed_size()) return data() == other.data();
  return data() < other.data() + other.span() && other.data() < data() + span();
}

void View::check() const {
  check_shape(shape, type);
  require(buffer != nil, "a buffer is nil");
  require(offset >= 0 && offset % element_size(type) == 0, "an offset is not a multiple of the element size");
  if (offset + span() > static_cast<int64_t>(buffer.length))
    violation("the buffer is not large enough. Must be " + std::to_string(offset + span()) + " bytes");
}

void View::read(void* to, const Extents& host_strides) const {
  const int64_t size = element_size(type);
  copy(static_cast<char*>(to), host_strides.empty() ? row_strides(shape, size, 0) : host_strides, data(),
       strides, shape, size);
}

void View::write(const void* from, const Extents& host_strides) const {
  const int64_t size = element_size(type);
  copy(data(), strides, static_cast<const char*>(from),
       host_strides.empty() ? row_strides(shape, size, 0) : host_strides, shape, size);
}

void View::copy_to(const View& destination) const {
  std::vector<char> packed(packed_size());
  read(packed.data());
  destination.write(packed.data());
}

View View::snapshot() const {
  View fresh = allocate(shape, type, false);
  if (fresh.buffer) copy_to(fresh);
  return fresh;
}

}  // namespace standin
