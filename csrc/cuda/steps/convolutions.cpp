// The routes of a convolution: our tiled kernel, cuBLASLt for a window of one pixel, and cuDNN.
#include <algorithm>

#include "cuda/steps/products.h"
#include "memory/copy.h"
#include "memory/views.h"
#include "memory/weight_cache.h"

namespace mg::cuda {
namespace {

using Routes = Planner::Routes;

constexpr size_t kMostAxes = 3;
// Tensor cores want channels in fours at least.
constexpr int64_t kChannelMultiple = 4;
// The libraries are likelier to win with fewer channels in a group, or with more terms in a sum.
constexpr int64_t kNarrowGroup = 32, kLongSum = 512;

// Channels last, and grown with zeros to the given shape.
View padded_image(Planner& planner, const View& image, const Shape& shape, const Ints& before) {
  const View padded = planner.scratch(image.dtype, shape, channels_last(shape.size()));
  write_padded(planner, image, std::nullopt, before, padded);
  return padded;
}

// Channels last, with zeros up to their multiple. It computes the value too, as a model's input is often
// cast.
View with_padded_channels(Planner& planner, ValueId value) {
  const Shape given = planner.graph.shape(value);
  const Ints order = channels_last(given.size());
  Shape shape = given;
  shape[1] += kChannelMultiple - given[1] % kChannelMultiple;
  const View padded = planner.scratch(planner.graph.dtype(value), shape, order);
  const Space space{shape, order, kChannelMultiple};
  KernelWriter kernel = planner.kernel();
  kernel.begin_map(space);
  kernel.line("const U pixel = i / ", shape[1], ", first = i % ", shape[1], "; f32 channels[", space.width,
              "] = {};");
  kernel.line("EACH(c, ", space.width, ") if (first + c < ", given[1], ") { const U i = pixel * ", given[1],
              " + first + c;");
  const std::string item = planner.compute(kernel, value, {given, order});
  kernel.line("channels[c] = ", item, "[0]; }");
  kernel.store("channels", padded, space);
  planner.launch(kernel, "pad");
  return padded;
}

// Dense with the channels last, of which there may be more than the value has.
View filter_of(Planner& planner, ValueId value, int64_t channels) {
  Shape shape = planner.graph.shape(value);
  const Ints order = channels_last(shape.size());
  const DType dtype = planner.graph.dtype(value);
  if (shape[1] == channels)
    return View::dense(arranged(planner, value, shape, order).ref, dtype, shape, order);
  const int64_t given = std::exchange(shape[1], channels);
  const TensorData* constant = planner.graph.constant(value);
  if (!constant) return padded_image(planner, planner.view(value), shape, Ints(shape.size(), 0));
  const Shape stored = permuted(shape, order);
  const auto recipe = [&] { return str("channels last and padded ", WeightCache::value_key(*constant)); };
  const TensorData padded = derive_constant(dtype, stored, recipe, [&] {
    TensorData zeros =
        TensorData::dense(allocate_host_zeroed(element_count(stored) * itemsize(dtype)), dtype, stored);
    copy_elements(transposed(*constant, order), sliced(zeros, stored.size() - 1, 0, given));
    return zeros;
  });
  return View::dense(planner.weight({padded}, stored).ref, dtype, shape, order);
}

class ConvolutionPlanner {
 public:
  ConvolutionPlanner(Planner& planner, const Node& node)
      : planner_(planner),
        node_(node),
        is_transposed_(node.op == Op::ConvTranspose),
        groups_(node.attrs.integer(Attr::Groups)),
        strides_(node.attrs.ints(Attr::Strides)),
        dilations_(node.attrs.ints(Attr::Dilations)),
        before_(node.attrs.ints(Attr::Pads).begin(), node.attrs.ints(Attr::Pads).begin() + axes()),
        after_(node.attrs.ints(Attr::Pads).begin() + axes(), node.attrs.ints(Attr::Pads).end()),
        order_(channels_last(axes() + 2)),
        x_(image()),
        weight_(filter_of(planner, node.operands[1],
                          is_transposed_ ? planner.graph.shape(node.operands[1])[1] : x_.shape[1] / groups_)),
        bias_(bias_of(planner, node)),
        followers_(planner, node, order_) {}

  void plan() {
    const char* role = is_transposed_ ? "transposed_convolution" : "convolution";
    const std::optional<TiledProduct> tiled = is_transposed_ ? as_phases() : as_windows();
    if (!is_transposed_ && has_narrow_groups(*tiled))
      return convolve_narrow_groups(planner_, *tiled, followers_);
    Routes routes = library_routes();
    if (tiled && can_tile(*tiled)) {
      const int64_t terms = tiled->weight.shape[1];
      const bool is_second = (groups_ > 1 && weight_.shape[1] < kNarrowGroup) ||
                             (followers_.suit_library() && !is_transposed_ && terms >= kLongSum);
      routes.insert(is_second ? routes.end() : routes.begin(),
                    [&] { multiply_in_tiles(planner_, *tiled, followers_, role); });
    }
    planner_.choose(role, routes);
  }

 private:
  size_t axes() const { return strides_.size(); }
  const Shape& result_shape() const { return followers_.layout().shape; }

  // With the channels innermost, but maybe only some of those that lie together.
  View image() const {
    const ValueId value = node_.operands[0];
    if (groups_ == 1 && !is_transposed_ && planner_.graph.shape(value)[1] % kChannelMultiple != 0)
      return with_padded_channels(planner_, value);
    const View x = planner_.view(value);
    return x.stride(1) == 1 ? x : planner_.dense(x, order_);
  }

  View weight_rows() const {
    return *weight_.transposed(order_).reshaped({weight_.shape[0], weight_.count() / weight_.shape[0]});
  }

  std::optional<TiledProduct> as_windows() const {
    TiledProduct product{.x = x_.transposed(order_),
                         .weight = weight_rows(),
                         .columns = weight_.shape[0],
                         .groups = groups_,
                         .bias = bias_};
    for (size_t i = 0; i < axes(); ++i)
      product.axes.push_back(
          {result_shape()[2 + i], weight_.shape[2 + i], strides_[i], dilations_[i], before_[i]});
    return product;
  }

  // Where the stride divides the window, each phase of the result is a plain convolution with some of the
  // taps.
  std::optional<TiledProduct> as_phases() const {
    if (groups_ > 1 || !is_half(x_.dtype)) return std::nullopt;
    TiledProduct product{.x = x_.transposed(order_), .columns = weight_.shape[1], .bias = bias_};
    Shape split{weight_.shape[0], weight_.shape[1]};
    Ints phases_first;
    Ints taps;
    for (size_t i = 0; i < axes(); ++i) {
      const int64_t stride = strides_[i];
      const int64_t extent = result_shape()[2 + i];
      if (weight_.shape[2 + i] % stride != 0 || dilations_[i] != 1) return std::nullopt;
      product.axes.push_back({.places = (extent + before_[i] + stride - 1) / stride,
                              .taps = weight_.shape[2 + i] / stride,
                              .dilation = -1,
                              .phases = stride,
                              .crop = before_[i],
                              .extent = extent});
      product.columns *= stride;
      taps.push_back(std::ssize(split));
      split.push_back(product.axes.back().taps);
      phases_first.push_back(std::ssize(split));
      split.push_back(stride);
    }
    phases_first.push_back(1);
    for (const int64_t axis : taps) phases_first.push_back(axis);
    phases_first.push_back(0);
    product.weight = *arranged(planner_, node_.operands[1], split, phases_first)
                          .reshaped({product.columns, weight_.count() / product.columns});
    return product;
  }

  Routes library_routes() const {
    const auto all_are = [](const Ints& values, int64_t wanted) {
      return values == Ints(values.size(), wanted);
    };
    if (!is_transposed_ && groups_ == 1 && weight_rows().shape[1] == x_.shape[1] && all_are(strides_, 1) &&
        all_are(before_, 0) && all_are(after_, 0)) {
      return {
          [this] { multiply_by_library(planner_, x_.transposed(order_), weight_rows(), bias_, followers_); }};
    }
    Routes routes;
    if (!is_transposed_ && bias_ && followers_.suit_library()) {
      routes.emplace_back([this] {
        Epilogue epilogue = followers_.as_epilogue();
        epilogue.bias = bias_;
        call_cudnn(followers_.result(), before_, epilogue);
      });
    }
    routes.emplace_back([this] { convolve_then_finish(); });
    return routes;
  }

  void convolve_then_finish() const {
    // cuDNN crops both sides alike, so a transposed convolution may be cropped afterwards.
    Shape whole = result_shape();
    Ints pads = before_;
    Ints starts(whole.size(), 0);
    for (size_t i = 0; is_transposed_ && i < axes(); ++i) {
      if (pads_suit_cudnn(i)) continue;
      whole[2 + i] += before_[i] + after_[i];
      starts[2 + i] = std::exchange(pads[i], 0);
    }
    const View result = planner_.scratch(x_.dtype, whole, order_);
    call_cudnn(result, pads, {});
    std::optional<View> bias = bias_;
    for (size_t i = 0; bias && i < axes(); ++i) bias = bias->with_unit_axis(1);
    followers_.apply_to(result.sliced(starts, result_shape()), bias);
  }

  bool pads_suit_cudnn(size_t axis) const {
    return before_[axis] == after_[axis] && before_[axis] <= (weight_.shape[2 + axis] - 1) * dilations_[axis];
  }

  void call_cudnn(const View& result, Ints pads, const Epilogue& epilogue) const {
    Shape shape = x_.shape;
    Ints offsets(shape.size(), 0);
    for (size_t i = 0; !is_transposed_ && i < axes(); ++i) {
      if (pads_suit_cudnn(i)) continue;
      shape[2 + i] += before_[i] + after_[i];
      offsets[2 + i] = std::exchange(pads[i], 0);
    }
    const View x =
        shape == x_.shape ? planner_.for_library(x_, order_) : padded_image(planner_, x_, shape, offsets);
    ConvolutionCall call{
        x,       planner_.for_library(weight_, order_), result, strides_, dilations_, pads, is_transposed_,
        epilogue};
    if (axes() == 1) {
      // A one-dimensional image is one row high.
      for (View* view : {&call.x, &call.weight, &call.result}) *view = view->with_unit_axis(2);
      call.strides.insert(call.strides.begin(), 1);
      call.dilations.insert(call.dilations.begin(), 1);
      call.pads.insert(call.pads.begin(), 0);
    }
    planner_.add(std::move(call), "convolution");
  }

  Planner& planner_;
  const Node& node_;
  bool is_transposed_;
  int64_t groups_;
  Ints strides_, dilations_, before_, after_, order_;
  View x_, weight_;
  std::optional<View> bias_;
  Followers followers_;
};

// The libraries and our tiles find their places in 32 bits.
bool fits_cudnn(const Graph& graph, const Node& node) {
  constexpr int64_t kLongestMove = int64_t{1} << 16;
  for (const Attr name : {Attr::Strides, Attr::Dilations, Attr::Pads}) {
    const Ints& moves = node.attrs.ints(name);
    if (std::any_of(moves.begin(), moves.end(), [](int64_t move) { return move > kLongestMove; }))
      return false;
  }
  if (node.op == Op::ConvTranspose) {
    // As a gradient, the result may not reach a whole stride past the last window.
    const Ints& extra = node.attrs.ints(Attr::OutputPadding);
    if (!std::equal(extra.begin(), extra.end(), node.attrs.ints(Attr::Strides).begin(), std::less()))
      return false;
  }
  return element_count(graph.shape(node.result())) <= INT32_MAX &&
         element_count(graph.shape(node.operands[0])) <= INT32_MAX / kChannelMultiple;
}

}  // namespace

bool suits_cudnn(const Graph& graph, const Node& node) {
  // In a depthwise convolution there is nothing for tensor cores to sum over.
  const Dim inputs = graph.type(node.operands[1]).dims[node.op == Op::Conv ? 1 : 0];
  const int64_t groups = node.attrs.integer(Attr::Groups);
  const bool is_depthwise = groups > 1 && inputs == Dim(node.op == Op::Conv ? 1 : groups);
  return graph.rank(node.result()) <= 2 + kMostAxes && graph.dtype(node.result()) != DType::Float64 &&
         !is_depthwise;
}

void plan_convolution(Planner& planner, const Node& node) {
  if (suits_cudnn(planner.graph, node) && fits_cudnn(planner.graph, node))
    return ConvolutionPlanner(planner, node).plan();
  const bool is_depthwise = node.op == Op::Conv && planner.graph.shape(node.operands[1])[1] == 1;
  is_depthwise ? plan_depthwise_convolution(planner, node) : plan_direct_convolution(planner, node);
}

}  // namespace mg::cuda
