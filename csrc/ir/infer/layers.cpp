// Inference rules of the contractions, windows and fused ops.
#include <algorithm>
#include <cmath>

#include "ir/block_formats.h"
#include "ir/inference.h"

namespace mg::infer {
namespace {

// Far beyond any real window, and small enough that the size formulas cannot overflow.
constexpr int64_t kMaxWindowParameter = int64_t{1} << 30;

const Ints& window_attribute(const Inference& in, Attr attr, size_t count, int64_t lowest) {
  const Ints& values = in.attrs.ints(attr);
  const auto in_range = [&](int64_t value) { return value >= lowest && value <= kMaxWindowParameter; };
  if (values.size() != count || !std::all_of(values.begin(), values.end(), in_range)) {
    in.refuse(ErrorKind::Shape,
              str(name(attr), " must be ", count, " values from ", lowest, " to 2^30, not ", values));
  }
  return values;
}

size_t spatial_rank(const Inference& in) {
  in.require(in.rank(0) >= 3 && in.rank(0) <= 5, "needs [batch, channels] and 1 to 3 spatial axes");
  return in.rank(0) - 2;
}

// The batch, the channels, and the positions of a window on each spatial axis.
Dims slide(const Inference& in, Dim channels, const Dims& window, bool transposed) {
  const size_t rank = spatial_rank(in);
  const Ints& strides = window_attribute(in, Attr::Strides, rank, 1);
  const Ints& dilations = window_attribute(in, Attr::Dilations, rank, 1);
  const Ints& pads = window_attribute(in, Attr::Pads, 2 * rank, 0);
  const Ints extra = transposed ? window_attribute(in, Attr::OutputPadding, rank, 0) : Ints(rank, 0);
  Dims dims{in.dims(0)[0], channels};
  for (size_t i = 0; i < rank; ++i) {
    const Dim extent = in.dims(0)[2 + i];
    if (!window[i].is_static()) {
      dims.push_back(in.symbols().fresh());
      continue;
    }
    in.require(window[i].value() >= 1 && window[i].value() <= kMaxWindowParameter,
               "the window is empty or too large");
    const int64_t overhang = (window[i].value() - 1) * dilations[i] + 1 - pads[i] - pads[rank + i] + extra[i];
    if (!extent.is_static()) {
      const bool same = strides[i] == 1 && overhang == 1;
      dims.push_back(
          same ? extent
               : in.symbols().derived(str(transposed ? "spread" : "slide", strides[i]), extent, overhang));
    } else if (transposed) {
      in.require(extent.value() >= 1 && extent.value() <= kMaxElements / strides[i],
                 "a spatial axis is empty or too large");
      dims.push_back((extent.value() - 1) * strides[i] + overhang);
      in.require(dims.back().value() >= 1, "the padding leaves no output");
    } else {
      in.require(extent.value() >= overhang, "the window is larger than the padded input");
      dims.push_back((extent.value() - overhang) / strides[i] + 1);
    }
  }
  return dims;
}

void require_vector(const Inference& in, size_t operand, Dim length, const char* reason) {
  if (operand >= in.operand_count()) return;
  in.require(in.rank(operand) == 1, reason);
  in.unify(in.dims(operand)[0], length, reason);
}

void convolution(Inference& in, bool transposed) {
  spatial_rank(in);
  in.require(in.rank(1) == in.rank(0), "the weight must have the input's rank");
  const int64_t groups = in.attrs.integer(Attr::Groups);
  const Dims& weight = in.dims(1);
  if (groups < 1 || groups > kMaxWindowParameter ||
      (weight[0].is_static() && weight[0].value() % groups != 0)) {
    in.refuse(ErrorKind::Shape, str("the weight cannot be split into ", groups, " groups"));
  }
  const Dim across_groups = in.product({weight[1], groups});
  in.unify(in.dims(0)[1], transposed ? weight[0] : across_groups,
           "the input's channels do not match the weight's");
  const Dim channels = transposed ? across_groups : weight[0];
  require_vector(in, 2, channels, "the bias needs one value for each output channel");
  in.result(in.common_float(), slide(in, channels, Dims(weight.begin() + 2, weight.end()), transposed));
}

// The first operand's dims, with its features replaced.
Dims project(const Inference& in, Dim in_features, Dim out_features) {
  in.require(in.rank(0) >= 1, "the input needs an axis of features");
  Dims dims = in.dims(0);
  in.unify(dims.back(), in_features, "the input's features do not match the weight's");
  dims.back() = out_features;
  return dims;
}

// The dims of what `dequantize` gives for the operand `data` and the three after it.
Dims dequantized_dims(const Inference& in, size_t data) {
  const BlockFormat& format = block_format(in.attrs.text(Attr::Format));
  const int64_t block = in.attrs.integer(Attr::BlockSize);
  if (block < 1 || block > kMaxBlockSize || block % format.elements != 0) {
    in.refuse(ErrorKind::Shape, str("a block of ", format.name, " must be a positive multiple of ",
                                    format.elements, " elements, not ", block));
  }
  in.require_dtype(in.dtype(data) == DType::UInt8, "the packed data must be uint8");
  in.require(in.rank(data) >= 1, "the packed data needs an axis of bytes");
  Dims dims = in.dims(data);
  const int64_t bytes = format.bytes_of(block);
  const std::optional<Dim> blocks = in.symbols().divide(dims.back(), bytes);
  if (!blocks && dims.back().is_static()) {
    in.refuse(ErrorKind::Shape, str("a row must be whole blocks, and ", block, " elements of ", format.name,
                                    " take ", bytes, " bytes"));
  }
  dims.back() = blocks ? *blocks : in.symbols().derived("/", dims.back(), bytes);
  constexpr const char* kReason = "scales, zero points and biases need rank 0, or one value for each block";
  for (size_t operand = data + 1; operand <= data + 3; ++operand) {
    in.require_dtype(in.dtype(operand) != DType::Bool, "scales, zero points and biases must be numbers");
    in.require(in.rank(operand) == 0 || in.rank(operand) == dims.size(), kReason);
    for (size_t axis = 0; axis < in.rank(operand); ++axis)
      dims[axis] = in.unify(dims[axis], in.dims(operand)[axis], kReason);
  }
  dims.back() = in.product({dims.back(), block});
  return dims;
}

constexpr const char* kBiasReason = "the bias needs one value for each output feature";

// Checks an attention's query, keys and values, all but their first axis. Returns the keys' length.
Dim matched_heads(const Inference& in) {
  for (const size_t i : {0, 1, 2}) in.require(in.rank(i) == 4, "needs [batch, heads, length, features]");
  const Dims& query = in.dims(0);
  const Dims& key = in.dims(1);
  const Dim key_heads = in.unify(key[1], in.dims(2)[1], "key and value have different heads");
  in.unify(query[3], key[3], "query and key have different features");
  if (query[1].is_static() && key_heads.is_static() && query[1] != key_heads) {
    in.require(key_heads.value() > 0 && query[1].value() % key_heads.value() == 0,
               "the query's heads must be a multiple of the key's");
  }
  return in.unify(key[2], in.dims(2)[2], "key and value have different lengths");
}

void require_mask(const Inference& in, size_t operand, const Dims& scores) {
  if (operand >= in.operand_count()) return;
  in.require(in.rank(operand) == 4, "needs [batch, heads, length, features]");
  in.require_broadcasts(in.dims(operand), scores, "the mask does not broadcast to the scores");
}

}  // namespace

void matmul(Inference& in) {
  in.require_dtype(in.common_dtype(0, 2) != DType::Bool, "needs a numeric dtype");
  const Dims& a = in.dims(0);
  const Dims& b = in.dims(1);
  in.require(a.size() >= 2 && b.size() >= 2, "needs operands of rank 2 or more");
  in.unify(a.back(), b[b.size() - 2], "the inner dimensions differ");
  Dims dims = in.broadcast(Dims(a.begin(), a.end() - 2), Dims(b.begin(), b.end() - 2));
  dims.push_back(a[a.size() - 2]);
  dims.push_back(b.back());
  in.result(in.dtype(0), dims);
}

void conv(Inference& in) { convolution(in, false); }

void conv_transpose(Inference& in) { convolution(in, true); }

void pool(Inference& in) {
  const Dims window = to_dims(window_attribute(in, Attr::Window, spatial_rank(in), 1));
  in.result(in.common_float(), slide(in, in.dims(0)[1], window, false));
}

void softmax(Inference& in) {
  in.axis(in.rank(0));
  in.result(in.common_float(), in.dims(0));
}

void norm(Inference& in) {
  in.require(in.rank(0) >= 1, "the input needs an axis to normalise");
  for (size_t i = 1; i < in.operand_count(); ++i) {
    require_vector(in, i, in.dims(0).back(), "the scale and bias need one value for each feature");
  }
  in.result(in.common_float(), in.dims(0));
}

void linear(Inference& in) {
  in.require(in.rank(1) == 2, "the weight must have rank 2");
  const size_t out_axis = in.attrs.flag(Attr::Transposed) ? 0 : 1;
  require_vector(in, 2, in.dims(1)[out_axis], kBiasReason);
  in.result(in.common_float(), project(in, in.dims(1)[1 - out_axis], in.dims(1)[out_axis]));
}

void attention(Inference& in) {
  const Dim keys = matched_heads(in);
  const Dims& query = in.dims(0);
  const Dim batch =
      in.unify(in.unify(query[0], in.dims(1)[0], "the batches differ"), in.dims(2)[0], "the batches differ");
  require_mask(in, 3, {batch, query[1], query[2], keys});
  in.result(in.common_float(), {batch, query[1], query[2], in.dims(2)[3]});
}

void cached_attention(Inference& in) {
  for (size_t i = 0; i < in.operand_count(); ++i) {
    const bool is_position = i >= 3 && i <= 5;
    in.require_dtype(is_position ? in.dtype(i) == DType::Int64 : is_float(in.dtype(i)),
                     "needs int64 pages, starts and ends, and floats for the rest");
    if (is_position) in.require(in.rank(i) == 2, "the pages, starts and ends must have rank 2");
  }
  const Dim page_size = matched_heads(in);
  const Dims& query = in.dims(0);
  in.unify(in.dims(1)[0], in.dims(2)[0], "the keys and values have different numbers of pages");
  const Dim batch = in.unify(query[0], in.dims(3)[0], "the pages need one row for each sequence");
  for (const size_t i : {4, 5})
    in.require_broadcasts(in.dims(i), {batch, query[2]},
                          "the starts and ends must broadcast to [batch, queries]");
  require_vector(in, 6, query[1], "the sinks need one value for each head");
  require_mask(in, 7, {batch, query[1], query[2], in.product({in.dims(3)[1], page_size})});
  const double softcap = in.attrs.real(Attr::Softcap);
  in.require(std::isfinite(softcap) && softcap >= 0, "the softcap must be finite and not negative");
  in.result(in.dtype(0), {batch, query[1], query[2], in.dims(2)[3]});
}

void quantized_linear(Inference& in) {
  const DType dtype = in.common_dtype(2, in.operand_count());
  in.require_dtype(is_float(dtype) && in.dtype(0) == dtype && in.dtype(1) == DType::UInt8,
                   "needs a uint8 weight, and one float dtype for the rest");
  const int64_t bits = in.attrs.integer(Attr::Bits);
  const int64_t block = in.attrs.integer(Attr::BlockSize);
  in.require((bits == 4 || bits == 8) && block >= 1 && block <= kMaxWindowParameter && block * bits % 8 == 0,
             "needs 4 or 8 bits, and blocks of whole bytes");
  constexpr const char* kReason = "the weight, scales and zero points do not match the input's blocks";
  in.require(in.rank(0) >= 1 && in.rank(1) == 3 && in.rank(2) == 2 && in.rank(3) == 2, kReason);
  const Dims& weight = in.dims(1);
  const Dim features = in.dims(0).back();
  if (features.is_static()) in.unify(weight[1], (features.value() + block - 1) / block, kReason);
  in.unify(weight[2], block * bits / 8, kReason);
  for (const size_t operand : {2, 3}) {
    for (const size_t axis : {0, 1}) in.unify(in.dims(operand)[axis], weight[axis], kReason);
  }
  require_vector(in, 4, weight[0], kBiasReason);
  in.result(dtype, project(in, features, weight[0]));
}

void dequantize(Inference& in) {
  in.require_dtype(is_float(in.attrs.dtype()), "the result needs a float dtype");
  in.result(in.attrs.dtype(), dequantized_dims(in, 0));
}

void block_linear(Inference& in) {
  in.require_dtype(is_float(in.dtype(0)) && (in.operand_count() < 6 || in.dtype(5) == in.dtype(0)),
                   "the input and the bias need one float dtype");
  in.require(in.rank(0) >= 1 && in.rank(1) == 2, "needs an axis of features, and packed data of rank 2");
  const Dims weight = dequantized_dims(in, 1);
  const Dim features = in.dims(0).back();
  in.require(!features.is_static() || !weight[1].is_static() || features.value() <= weight[1].value(),
             "the input has more features than the weight");
  require_vector(in, 5, weight[0], kBiasReason);
  in.result(in.dtype(0), project(in, features, weight[0]));
}

void integer_linear(Inference& in) {
  for (const size_t i : {0, 1}) {
    in.require_dtype(is_integer(in.dtype(i)) && itemsize(in.dtype(i)) == 1 && in.dtype(i + 2) == in.dtype(i),
                     "needs int8 or uint8 operands, with zero points of the same dtypes");
  }
  in.require(in.rank(1) == 2 && in.rank(2) == 0, "needs a weight of rank 2 and one zero point for the input");
  require_vector(in, 3, in.dims(1)[1], "the weight needs one zero point for each output feature");
  in.result(DType::Int32, project(in, in.dims(1)[0], in.dims(1)[1]));
}

void weighted_gather(Inference& in) {
  in.require_dtype(is_float(in.dtype(0)) && in.dtype(1) == DType::Int64 && in.dtype(2) == in.dtype(0),
                   "needs int64 indices, and one float dtype for the rest");
  constexpr const char* kReason = "the indices and the weights need one shape, with an axis of terms first";
  in.require(in.rank(1) >= 1 && in.rank(2) == in.rank(1), kReason);
  const size_t axis = in.axis(in.rank(0));
  Dims dims(in.dims(0).begin(), in.dims(0).begin() + axis);
  for (size_t i = 0; i < in.rank(1); ++i) {
    const Dim dim = in.unify(in.dims(1)[i], in.dims(2)[i], kReason);
    if (i > 0) dims.push_back(dim);
  }
  for (size_t i = axis + 1; i < in.rank(0); ++i) dims.push_back(in.dims(0)[i]);
  in.result(in.dtype(0), dims);
}

void fourier(Inference& in) {
  in.require_dtype(is_float(in.dtype(0)), "needs a float dtype");
  in.require(in.rank(0) == 3, "needs [rows, inputs, parts]");
  const Dim parts = in.dims(0)[2];
  in.require(!parts.is_static() || parts == 1 || parts == 2, "needs a real part, and maybe an imaginary one");
  const Dims sizes = in.extents(1, 2);
  const Dim length = in.to_dim(sizes[0]);
  const Dim outputs = in.to_dim(sizes[1]);
  if (length.is_static()) {
    in.require(length.value() <= kMaxWindowParameter, "the length is over 2^30");
    for (const Dim dim : {in.dims(0)[1], outputs}) {
      in.require(!dim.is_static() || dim.value() <= std::max<int64_t>(length.value(), 1),
                 "there are more inputs or outputs than the length");
    }
  }
  in.result(in.dtype(0), {in.dims(0)[0], outputs, 2});
}

void determinant(Inference& in) {
  in.require(in.rank(0) >= 2, "needs square matrices");
  const Dims& dims = in.dims(0);
  in.unify(dims.back(), dims[dims.size() - 2], "needs square matrices");
  in.result(in.common_float(), Dims(dims.begin(), dims.end() - 2));
}

void recurrent(Inference& in) {
  const DType dtype = in.common_dtype(0, 4);
  in.require_dtype(is_float(dtype) && (in.operand_count() == 4 || in.dtype(4) == DType::Int64),
                   "needs int64 lengths, and one float dtype for the rest");
  const std::string& mode = in.attrs.text(Attr::Mode);
  const std::string& order = in.attrs.text(Attr::Order);
  const bool is_gru = mode == "gru" || mode == "gru_reset_before";
  const bool is_known = mode == "lstm" ? std::ranges::is_permutation(order, std::string_view("ifgo"))
                        : is_gru       ? order == "rzn" || order == "zrn"
                                       : (mode == "tanh" || mode == "relu") && order == "h";
  if (!is_known)
    in.refuse(ErrorKind::Usage, str("there is no mode '", mode, "' with the order '", order, "'"));
  in.require(in.rank(0) == 3 && in.rank(1) == 2 && in.rank(3) == 3,
             "needs an input and a state of rank 3, and a weight of rank 2");
  const int64_t states = mode == "lstm" ? 2 : 1;
  in.require(in.dims(3)[0] == states, "the state needs two rows for lstm, and else one");
  const Dim batch = in.unify(in.dims(3)[1], in.dims(0)[1], "the state's batch is not the input's");
  const Dim hidden = in.unify(in.dims(3)[2], in.dims(1)[1], "the state's features do not match the weight's");
  const Dim rows = in.product({hidden, std::ssize(order)});
  in.unify(in.dims(1)[0], rows, "the weight needs as many rows for each gate as it has columns");
  in.unify(in.dims(0)[2], rows, "the input needs one feature for each row of the weight");
  require_vector(in, 2, rows, "the bias needs one value for each row of the weight");
  require_vector(in, 4, batch, "the lengths need one value for each sequence");
  in.result(dtype, {in.sum(in.dims(0)[0], states), batch, hidden});
}

void non_max_suppression(Inference& in) {
  in.require_dtype(is_float(in.common_dtype(0, 4)), "needs a float dtype");
  constexpr const char* kReason = "needs boxes of [images, count, 4] and scores of [images, classes, count]";
  in.require(in.rank(0) == 3 && in.rank(1) == 3, kReason);
  in.require(in.rank(2) == 0 && in.rank(3) == 0, "the thresholds must have rank 0");
  const Dim images = in.unify(in.dims(1)[0], in.dims(0)[0], kReason);
  in.unify(in.dims(0)[1], in.dims(1)[2], kReason);
  in.unify(in.dims(0)[2], 4, kReason);
  in.result(DType::Int64, {in.product({images, in.dims(1)[1], in.to_dim(in.extents(4, 1)[0])})});
}

}  // namespace mg::infer
